"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

TEMPORARY = ".tmp"


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which takes its place if the block ends without an error.

    A `private` file is its owner's alone from the start. Any other keeps the mode of the one that it replaces.
    """
    temporary = path.with_name(f"{path.name[:100]}.{secrets.token_hex(4)}{TEMPORARY}")
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            if path.exists() and not private:
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):  # on a full disk, this gives the space back
            temporary.unlink()


def make_private_folder(path: Path) -> None:
    """With any parents that are missing, to which `mkdir(parents=True)` would not give the mode."""
    for folder in reversed([folder for folder in (path, *path.parents) if not folder.exists()]):
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(path: Path) -> None:
    """A new name survives a power cut only once its folder is synced. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
