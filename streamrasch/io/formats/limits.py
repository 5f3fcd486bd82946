"""Limits on whatever is unpacked whole, since a small file can unpack into more than the machine holds."""

import io
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from streamrasch.core.errors import InputError

_MB = 1_000_000
MAX_UNPACKED_BYTES = 256 * _MB  # for a gzip file that is read whole, and for a block of a Parquet column

# A workbook may cost a fixed amount, and more for each of its bytes, so that large tables are still read.
_WORKBOOK_BYTES = 400 * _MB
_WORKBOOK_BYTES_PER_BYTE = 100
_WORKBOOK_CPU_S = 2.0
_WORKBOOK_CPU_S_PER_MB = 5.0
_WATCH_S = 0.01

_TOO_LARGE = (
    "the workbook is damaged, or unpacks into far more than its size suggests. One stray cell far from the "
    "table does that, and Ctrl+End finds it. Delete it, pick a sheet with --sheet, or save the table as CSV"
)


def gunzip(stream: BinaryIO) -> bytes:
    """All of an opened gzip file."""
    content = stream.read(MAX_UNPACKED_BYTES + 1)
    if len(content) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"it unpacks to over {MAX_UNPACKED_BYTES // _MB} MB, the limit for Parquet or a workbook in gzip. "
            "Unpack it first, with gunzip"
        )
    return content


def read_sheets(content: bytes, titles: list[str] | None = None) -> dict[str, list[list[str]]]:
    """A workbook's sheets as rows of text, by title. If `titles` are given, the other sheets are left empty.

    calamine allocates the whole rectangle around a sheet's cells, cannot be interrupted, and aborts when
    memory runs out. So it runs in a process of its own, which is ended if it costs too much.
    """
    import psutil

    max_bytes = _WORKBOOK_BYTES + _WORKBOOK_BYTES_PER_BYTE * len(content)
    max_cpu_s = _WORKBOOK_CPU_S + _WORKBOOK_CPU_S_PER_MB * len(content) / _MB
    if _declared_size(content) > max_bytes:
        raise InputError(_TOO_LARGE)

    # -P keeps this folder's modules from hiding those of the standard library.
    command = [sys.executable, "-P", str(Path(__file__).with_name("sheets.py"))]
    pipe = subprocess.PIPE
    with psutil.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child, ThreadPoolExecutor(1) as pool:
        output = pool.submit(child.communicate, pickle.dumps((content, titles)))
        try:
            with suppress(psutil.NoSuchProcess):
                while not wait([output], _WATCH_S).done:
                    # On Windows a virtual environment's Python only launches the real one, as its child.
                    reader = (child.children() or [child])[0] if psutil.WINDOWS else child
                    if reader.memory_info().rss > max_bytes or sum(reader.cpu_times()[:2]) > max_cpu_s:
                        raise InputError(_TOO_LARGE)
            pickled, _ = output.result()
        finally:
            with suppress(psutil.NoSuchProcess):
                child.kill()
    # calamine has a limit of its own, which is far above ours.
    if child.returncode or (isinstance(answer := pickle.loads(pickled), str) and "limit exceeded" in answer):
        raise InputError(_TOO_LARGE)
    if isinstance(answer, str):
        raise InputError(
            f"it is not a readable workbook ({answer}): it is cut off, locked, or an archive to unpack first"
        )
    return answer


def _declared_size(content: bytes) -> int:
    """The size that a zip file says it unpacks to, which allows a refusal at once. It is 0 for other files."""
    try:
        return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return 0
