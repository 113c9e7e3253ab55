"""Downloads one Python package without installing it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from folders import CACHE, ROOT


def download(requirement: str, folder: Path, *flags: str, python: Path = Path(sys.executable)) -> Path:
    """Returns the package's file in `folder`. pip checks the requirement's hash before it runs anything from it."""
    listing = folder / "requirement.txt"
    listing.write_text(requirement + "\n")
    destination = folder / "package"
    command = [str(python), "-m", "pip", "download", "--quiet", "--no-deps", *flags]
    subprocess.run([*command, f"--dest={destination}", f"--requirement={listing}"], check=True, stdout=sys.stderr)
    (package,) = destination.iterdir()
    return package


def source_archive(name: str, version: str, sha256: str) -> Path:
    """The package's source distribution, kept in the cache folder."""
    path = CACHE / f"{name}-{version}.tar.gz"
    if not path.exists():
        print(f"Downloading {path.name}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            # pip always builds the metadata. Left to itself, it would install all that the Python bindings need.
            venv = Path(scratch, "venv")
            subprocess.run([ROOT / "scripts/venv.sh", venv, "requirements/sources.txt"], check=True, stdout=2)
            requirement = f"{name}=={version} --hash=sha256:{sha256}"
            flags = [f"--no-binary={name}", "--no-build-isolation"]
            download(requirement, Path(scratch), *flags, python=venv / "bin/python").rename(path)
    return path
