"""Regenerate the Python stubs from the .proto files. With --check, only say if they are stale."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PACKAGE = Path("certa/v1")
STUBS = "*_pb2*.py*"


def generate() -> dict[str, bytes]:
    sources = sorted(str(PACKAGE / path.name) for path in (ROOT / PACKAGE).glob("*.proto"))
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
        messages = [
            f"--plugin=protoc-gen-mypy={plugins / 'protoc-gen-mypy'}",
            f"--python_out={out}",
            f"--mypy_out=quiet:{out}",
            *sources,
        ]
        service = [
            f"--plugin=protoc-gen-mypy_grpc={plugins / 'protoc-gen-mypy_grpc'}",
            f"--grpc_python_out={out}",
            f"--mypy_grpc_out=quiet,only_sync:{out}",
            str(PACKAGE / "service.proto"),
        ]
        for arguments in (messages, service):
            subprocess.run([*protoc, *arguments], cwd=ROOT, check=True)
        return read_stubs(Path(out))


def read_stubs(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob(STUBS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    fresh, stored = generate(), read_stubs(ROOT)
    if check:
        if fresh != stored:
            sys.exit("the stubs are stale; run `python protos/generate.py`")
        return
    for name in stored.keys() - fresh.keys():
        (ROOT / PACKAGE / name).unlink()
    for name, content in fresh.items():
        (ROOT / PACKAGE / name).write_bytes(content)


if __name__ == "__main__":
    main()
