"""Compile proto/ into the descriptors and type stubs under ir_convert/schema/.

With --check, change nothing, and fail if a committed descriptor has drifted from its source.
"""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
SCHEMA = ROOT / "ir_convert" / "schema"


def compile_proto(source: Path, folder: Path) -> None:
    arguments = [f"--descriptor_set_out={folder / source.stem}.binpb", f"--pyi_out={folder}"]
    if protoc.main(["protoc", f"--proto_path={source.parent}", *arguments, source.name]):
        sys.exit(f"{source} does not compile")
    (folder / f"{source.stem}_pb2.pyi").replace(folder / f"{source.stem}.pyi")


def main(check: bool) -> None:
    for source in sorted((ROOT / "proto").glob("*.proto")):
        if not check:
            compile_proto(source, SCHEMA)
            continue
        with tempfile.TemporaryDirectory() as folder:
            compile_proto(source, Path(folder))
            name = f"{source.stem}.binpb"
            if Path(folder, name).read_bytes() != (SCHEMA / name).read_bytes():
                sys.exit(f"{name} is out of date: run tools/compile_protos.py")


if __name__ == "__main__":
    main("--check" in sys.argv[1:])
