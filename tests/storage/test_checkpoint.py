import errno
import json
import os
import random
import struct
import threading
import tracemalloc

import numpy as np
import pytest
from crc32c import crc32c

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.storage import checkpoint
from streamrasch.storage.checkpoint import Damaged
from streamrasch.storage.folder import StateFolder
from streamrasch.storage.migrations import FORMAT

RECORD = np.dtype([("flag", "u1"), ("ts", "<i8"), ("probs", "<f4", (3,))], align=True)
ARRAYS = {
    "records": np.array([(1, 2, (3, 4, 5))] * 2, RECORD),
    "strided": np.arange(24.0).reshape(4, 6)[:, ::2],
    "empty": np.zeros((0, 5), np.int32),
    "scalar": np.array(True),
}


def framed(*blocks):
    return b"".join(block + struct.pack("<I", crc32c(block)) for block in blocks)


def by_hand(header, *blocks, version=1):
    """A file built from the description in docs/architecture.md, with valid checksums."""
    text = json.dumps(header).encode()
    return framed(b"SRASCH\r\n" + struct.pack("<I", version), struct.pack("<Q", len(text)), text, *blocks)


def test_round_trip(tmp_path):
    checkpoint.write(tmp_path / "c", {"name": "é", "n": 2**60}, ARRAYS)
    meta, arrays = checkpoint.read(tmp_path / "c")
    assert meta == {"name": "é", "n": 2**60}
    assert list(arrays) == list(ARRAYS)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
        assert array.flags.writeable
    assert os.listdir(tmp_path) == ["c"]


def test_the_documented_format_opens(tmp_path):
    (tmp_path / "c").write_bytes(by_hand({"meta": {"a": 1}, "arrays": [["x", "<i2", [2]]]}, b"\1\0\2\0"))
    meta, arrays = checkpoint.read(tmp_path / "c")
    assert meta == {"a": 1} and arrays["x"].tolist() == [1, 2]


def test_big_arrays_are_not_copied(tmp_path):
    array = np.ones(4_000_000)
    tracemalloc.start()
    checkpoint.write(tmp_path / "c", {}, {"x": array})
    written = tracemalloc.get_traced_memory()[1]
    checkpoint.read(tmp_path / "c")
    read = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert written < 0.05 * array.nbytes and read < 1.05 * array.nbytes


def test_every_cut_and_flipped_byte_is_damage(tmp_path):
    path = tmp_path / "c"
    checkpoint.write(path, {"a": 1}, ARRAYS)
    whole, rng = path.read_bytes(), random.Random(0)
    cuts = [whole[:at] for at in range(len(whole))]
    flips = [
        whole[:at] + bytes([byte ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at, byte in enumerate(whole)
    ]
    noise = [whole[: rng.randrange(len(whole))] + rng.randbytes(rng.randrange(2, 99)) for _ in range(300)]
    for data in [*cuts, *flips, *noise, whole + b"\0"]:
        path.write_bytes(data)
        with pytest.raises(Damaged):
            checkpoint.read(path)


def test_fuzzed_headers_with_valid_checksums(tmp_path):
    rng = random.Random(1)
    atoms = [None, -1, 0, 2, 1.5, 10**30, "", "x", "|O", "<i2", "|V0", "T", "(2,", "3i4,", {}, [2], [10**12]]

    def junk(depth=0):
        if depth > 2 or rng.random() < 0.6:
            return rng.choice(atoms)
        return [junk(depth + 1) for _ in range(rng.randrange(4))]

    opened = 0
    for _ in range(2000):
        entry = [junk() if rng.random() < 0.5 else part for part in ("x", "<i2", [2])]
        header = rng.choice(
            [{"meta": {}, "arrays": [entry]}] * 4 + [{"meta": junk(), "arrays": junk()}, junk()]
        )
        (tmp_path / "c").write_bytes(by_hand(header, b"\1\0\2\0"))
        try:
            _, arrays = checkpoint.read(tmp_path / "c")
        except Damaged:
            continue
        opened += 1
        assert [array.tobytes() for array in arrays.values()] == [b"\1\0\2\0"]
    assert 0 < opened < 1000


def test_objects_are_never_stored(tmp_path):
    with pytest.raises(TypeError):
        checkpoint.write(tmp_path / "c", {}, {"x": np.array([object()])})


def test_a_newer_format_is_refused_without_falling_back(tmp_path):
    folder = StateFolder(tmp_path)
    folder.save({}, {})
    (tmp_path / folder.save({}, {})).write_bytes(by_hand({}, version=7))
    with pytest.raises(InputError, match=rf"has format 7.*up to {FORMAT}"):
        folder.load_latest()


def test_damage_falls_back_and_the_good_one_is_kept(tmp_path, caplog):
    folder = StateFolder(tmp_path / "new" / "state")
    assert folder.load_latest() is None
    names = [folder.save({"n": n}, ARRAYS) for n in range(4)]
    assert folder.names() == names[2:]
    os.truncate(folder.path / names[3], 100)
    assert folder.load_latest()[0] == {"n": 2}
    assert names[3] in caplog.text and "falling back" in caplog.text
    folder.save({"n": 4}, ARRAYS)
    assert names[2] in folder.names()

    for name in folder.names():
        os.truncate(folder.path / name, 0)
    with pytest.raises(Damaged, match="every checkpoint"):
        folder.load_latest()


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder = StateFolder(tmp_path)
    name = folder.save({"n": 1}, ARRAYS)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StreamraschError, match="No space left"):
        folder.save({"n": 2}, ARRAYS)
    assert os.listdir(tmp_path) == [name] and folder.load_latest()[0] == {"n": 1}


def test_other_users_cannot_read_a_new_state(tmp_path):
    earlier = os.umask(0)
    try:
        (tmp_path / "rewritten").touch()
        checkpoint.write(tmp_path / "rewritten", {}, ARRAYS)
        StateFolder(tmp_path / "single").save({}, ARRAYS)
        StateFolder(tmp_path / "nested").partition(0).save({}, ARRAYS)
        StateFolder(tmp_path / "shared").claim_for_group({})
    finally:
        os.umask(earlier)
    modes = [
        (path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*") if path.name != "lock"
    ]
    assert sorted(modes) == [(False, 0o600)] * 4 + [(True, 0o700)] * 4


def test_the_lock(tmp_path, monkeypatch):
    monkeypatch.setattr("streamrasch.storage.folder.CLAIM_WAIT_S", 0)
    torn, folder = tmp_path / "000000-00000001-ab.ckpt.cd.tmp", StateFolder(tmp_path)
    torn.touch()
    with StateFolder(tmp_path).lock():
        assert not torn.exists()
        with pytest.raises(StreamraschError, match="in use"), folder.lock():
            pass
        with pytest.raises(StreamraschError, match="in use"):
            folder.claim_for_group({"group": "g"})
    for name in ("first", "second"):
        StateFolder(tmp_path).claim_for_group({"group": name})
    assert folder.group_settings() == {"group": "first"}
    with pytest.raises(StreamraschError, match="is a group's"), folder.lock():
        pass


def test_a_late_member_cannot_harm_its_successor(tmp_path):
    late, successor = StateFolder(tmp_path).partition(3), StateFolder(tmp_path).partition(3)
    first = late.save({"by": "late"}, {}, epoch=1, prune=False)
    taken_over = successor.save({"by": "successor"}, {}, epoch=2, prune=False)
    late.prune(before=late.save({"by": "late"}, {}, epoch=1, prune=False))
    assert first not in successor.names()
    assert successor.load(taken_over)[0] == successor.load_latest()[0] == {"by": "successor"}
    assert StateFolder(tmp_path).partitions() == [3] and successor.last_epoch() == 2
    with pytest.raises(Damaged):
        successor.load(f"../{taken_over}")


def test_a_reader_copes_with_pruning(tmp_path, monkeypatch):
    writer, reader = StateFolder(tmp_path), StateFolder(tmp_path)
    writer.save({"n": 0}, {})
    read = checkpoint.read

    def overtaken(path):
        monkeypatch.setattr(checkpoint, "read", read)
        for n in (1, 2, 3):
            writer.save({"n": n}, {})
        return read(path)

    monkeypatch.setattr(checkpoint, "read", overtaken)
    assert reader.load_latest()[0] == {"n": 3}

    thread = threading.Thread(target=lambda: [writer.save({"n": n}, ARRAYS) for n in range(4, 60)])
    thread.start()
    seen = [3]
    while thread.is_alive():
        seen.append(reader.load_latest()[0]["n"])
    assert seen == sorted(seen)
