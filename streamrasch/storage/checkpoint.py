"""One checkpoint file: settings as JSON, and named arrays. docs/architecture.md gives the format."""

import json
import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from crc32c import crc32c
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.storage.atomic import replacing, sync_folder
from streamrasch.storage.migrations import FORMAT, upgraded

MAGIC = b"SRASCH\r\n"

Contents = tuple[dict[str, Any], dict[str, np.ndarray]]

_PREAMBLE = struct.Struct("<8sI")  # magic and format: the same in every format to come
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


class Damaged(InputError):
    """The file is not what was written, so an older checkpoint should take its place."""


def write(path: str | os.PathLike, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write a checkpoint. Whatever dies and when, `path` holds either its old contents or all of the new."""
    listing = [[name, dtype_to_descr(_storable(a.dtype)), a.shape] for name, a in arrays.items()]
    header = json.dumps({"meta": meta, "arrays": listing}).encode()
    try:
        with replacing(Path(path), private=True) as file:
            for block in (_PREAMBLE.pack(MAGIC, FORMAT), _LENGTH.pack(len(header)), header):
                _write_block(file, block)
            for array in arrays.values():
                _write_block(file, _bytes_of(np.ascontiguousarray(array)))
        sync_folder(Path(path).parent)
    except OSError as error:
        raise StreamraschError(f"cannot write the checkpoint {path}: {error.strerror or error}") from error


def read(path: str | os.PathLike, meta_only: bool = False) -> Contents:
    """Read a checkpoint, in the present format. Raises `Damaged`, or `InputError` for a later format.

    With `meta_only` it gives no arrays, and the settings just as they were written.
    """
    with open(path, "rb") as file:
        try:
            version = _read_format(file)
            if version <= FORMAT:
                header = _read_header(file)
                meta = dict(header["meta"])
                return (meta, {}) if meta_only else upgraded(meta, _read_arrays(file, header), version)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError, SyntaxError) as error:
            raise Damaged(f"the checkpoint {path} is damaged: {error}") from error
    raise InputError(
        f"the checkpoint {path} has format {version}, and this release reads formats up to {FORMAT}; "
        "upgrade streamrasch"
    )


def _storable(dtype: np.dtype) -> np.dtype:
    if dtype.hasobject or not dtype.itemsize or dtype.subdtype:
        raise TypeError(f"a checkpoint cannot hold an array of {dtype}")
    return dtype


def _bytes_of(array: np.ndarray) -> memoryview:
    """A view, so that the file and the checksum work on the array's own memory, with the GIL released."""
    return array.reshape(-1).view(np.uint8).data


def _write_block(file: BinaryIO, block: bytes | memoryview) -> None:
    file.write(block)
    file.write(_CHECKSUM.pack(crc32c(block)))


def _read_block(file: Any, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    left = os.fstat(file.fileno()).st_size - file.tell()
    if math.prod(map(int, shape)) * dtype.itemsize + _CHECKSUM.size > left:  # before any memory is taken
        raise ValueError("it is cut short")
    array = np.empty(shape, dtype)
    block = _bytes_of(array)
    file.readinto(block)
    if file.read(_CHECKSUM.size) != _CHECKSUM.pack(crc32c(block)):
        raise ValueError("a checksum does not match")
    return array


def _read_bytes(file: BinaryIO, size: int) -> bytes:
    return _read_block(file, np.dtype(np.uint8), [size]).tobytes()


def _read_format(file: BinaryIO) -> int:
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it does not begin like a streamrasch checkpoint")
    file.seek(0)
    # The preamble has a checksum of its own, so that a flipped bit is never taken for a newer format.
    return _PREAMBLE.unpack(_read_bytes(file, _PREAMBLE.size))[1]


def _read_header(file: BinaryIO) -> dict[str, Any]:
    (length,) = _LENGTH.unpack(_read_bytes(file, _LENGTH.size))
    return json.loads(_read_bytes(file, length))


def _read_arrays(file: BinaryIO, header: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {
        name: _read_block(file, _storable(descr_to_dtype(descr)), shape)
        for name, descr, shape in header["arrays"]
    }
    if file.read(1):
        raise ValueError("it goes on past its end")
    return arrays
