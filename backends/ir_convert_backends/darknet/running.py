"""Run a written model under the names and shapes that its graph had."""

from collections.abc import Callable
from pathlib import Path

from ir_convert.backend import Arrays, Runner, RuntimeMissing
from ir_convert.files import read_text
from ir_convert.frontends.darknet.cfg import Section, parse
from ir_convert.frontends.darknet.dialect import ALEXEYAB, Dialect, choose_dialect
from ir_convert.frontends.darknet.weights import read_weights
from ir_convert.graph import Array
from ir_convert.loading import load
from ir_convert.originals import darknet
from ir_convert.session import Session
from ir_convert_backends.darknet.plan import Alias
from ir_convert_backends.darknet.pointwise import HOSTS


def in_darknet(path: Path) -> Runner:
    weights = path.with_suffix(".weights")
    sections = parse(read_text(path), path.name)
    dialect, _ = choose_dialect(sections, read_weights(weights).header.version, None)
    if dialect.name != darknet.fork():
        raise RuntimeMissing(
            f"the file is for {dialect.name}'s darknet, and the one here is {darknet.fork()}'s"
        )
    for section in sections:
        if fault := _known_fault(section, dialect):
            raise RuntimeMissing(f"{dialect.name}'s CPU code {fault} (line {section.line})")
    return _renaming(path, lambda inputs, layers: darknet.run(path, weights, inputs, layers))


def _known_fault(section: Section, dialect: Dialect) -> str:
    """Why darknet is no judge of a section, such as one that was written back as it came."""
    kind, activation = section.type, section.text("activation") or ""
    if dialect is ALEXEYAB:
        if kind == "region":
            return "leaves [region] half decoded, and in another order"
        if activation == "relu6" or kind not in HOSTS.get(activation, (kind,)):
            return f"gives zeros for {activation} in [{kind}]"
    elif kind in ("batchnorm", "deconvolutional", "local"):
        return f"crashes in [{kind}]"
    elif kind == "region" and section.text("tree"):
        return "divides by zero in a [region] with a tree"
    elif kind == "convolutional" and section.integer("size", 1) == 1 < section.integer("stride", 1):
        return "ignores the stride of a 1x1 convolution"
    return ""


def in_engine(path: Path) -> Runner:
    def run(inputs: Arrays, layers: list[str]) -> Arrays:
        model = load(path, path.with_suffix(".weights"), outputs=layers)
        return Session(model, backend="plain").run(inputs)

    return _renaming(path, run)


def _renaming(path: Path, run: Callable[[Arrays, list[str]], Arrays]) -> Runner:
    source, *outputs = Alias.all_in(read_text(path))

    def renamed(inputs: Arrays) -> dict[str, Array]:
        data = inputs[source.name].reshape(-1, *source.sample)
        found = run({"data": data}, list(dict.fromkeys(alias.place for alias in outputs)))
        return {alias.name: found[alias.place].reshape(-1, *alias.sample) for alias in outputs}

    return renamed
