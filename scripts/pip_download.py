"""Downloads one Python package without installing it."""

import subprocess
import sys
from pathlib import Path


def download(requirement: str, folder: Path, *flags: str, python: Path = Path(sys.executable)) -> Path:
    """Returns the package's file in `folder`. pip checks the requirement's hash before it runs anything from it."""
    listing = folder / "requirement.txt"
    listing.write_text(requirement + "\n")
    destination = folder / "package"
    command = [str(python), "-m", "pip", "download", "--quiet", "--no-deps", *flags]
    subprocess.run([*command, f"--dest={destination}", f"--requirement={listing}"], check=True, stdout=sys.stderr)
    (package,) = destination.iterdir()
    return package
