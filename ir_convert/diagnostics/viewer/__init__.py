"""One HTML file that shows a model. It needs no network, and can load nothing."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template

from ir_convert.diagnostics.viewer.content import describe_model
from ir_convert.files import StrPath, staged
from ir_convert.graph import Graph


def view(model: Graph, path: StrPath, *, sources: Sequence[StrPath] = ()) -> None:
    """Write the page for `model` to `path`.

    Args:
        sources: The model's files. They are not overwritten, and the page quotes their lines.
    """
    with staged(path, sources) as stand_in:
        content = describe_model(model, [Path(file) for file in sources])
        page, style, script = (
            files(__name__).joinpath(f"page.{kind}").read_text("utf-8")
            for kind in ("html", "css", "js")
        )
        text = Template(page).substitute(
            style=style,
            script=script,
            style_hash=_digest(style),
            script_hash=_digest(script),
            # The model's text goes in only here, where no `<` is left to end the element.
            model=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        )
        stand_in.write_bytes(text.encode())


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
