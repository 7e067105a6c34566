"""Packages of programs and text, fetched once into the data folder."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.data import DATA, atomic


def conda_package(name: str, version: str, *, dependencies: bool = True) -> Path:
    """Install a conda-forge package in a folder of its own, and return the folder."""
    prefix = DATA / "tools" / name
    # Packages record their folder, so it cannot be filled under another name and then renamed.
    finished = prefix / ".installed"
    if not finished.exists():
        if not shutil.which("micromamba"):
            raise SystemExit(f"micromamba must be on PATH, to fetch {name} from conda-forge")
        create = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"]
        folders = ["-r", str(DATA / "downloads/conda"), "-p", str(prefix)]
        alone = [] if dependencies else ["--no-deps"]
        subprocess.run([*create, *folders, *alone, f"{name}={version}"], check=True)
        finished.touch()
    return prefix


def debian_package(name: str) -> Path:
    """Unpack a Debian package without installing it, and return its folder."""
    folder = DATA / "downloads" / name
    if not folder.exists():
        with atomic(folder) as target:
            get = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", name]
            if subprocess.run(get, cwd=target.parent, check=False).returncode:  # stale lists
                subprocess.run(["apt-get", "-qq", "update"], check=True)
                subprocess.run(get, cwd=target.parent, check=True)
            subprocess.run(
                ["dpkg-deb", "-x", next(target.parent.glob("*.deb")), target], check=True
            )
    return folder
