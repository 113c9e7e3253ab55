"""Takes the licences of the libraries that are built from source out of their sources."""

import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePath


def write_licence(source: PurePath, text: bytes, folder: Path) -> None:
    """A header's licence is its first comment."""
    folder.mkdir(parents=True, exist_ok=True)
    if source.suffix == ".h":
        (folder / "LICENSE").write_bytes(text[: text.index(b"*/") + 2] + b"\n")
    else:
        (folder / source.name).write_bytes(text)


def unpack_licences(archive: Callable[[], Path], owners: dict[str, str], library: Path) -> None:
    """Gives a library's folder `licenses`, once. `owners` has files of its source distribution, and whose each is."""
    if (library / "licenses").exists():
        return
    with tarfile.open(archive()) as files, tempfile.TemporaryDirectory(dir=library) as scratch:
        members = {member.name.partition("/")[2]: member for member in files}
        for name, owner in owners.items():
            file = files.extractfile(members[name])
            assert file
            write_licence(PurePath(name), file.read(), Path(scratch, "licenses", owner))
        Path(scratch, "licenses").rename(library / "licenses")
