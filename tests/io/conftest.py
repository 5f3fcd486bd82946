import csv
import io
import re
import sys
from typing import NamedTuple

import pytest

from streamrasch.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return {next(iter(row.values())): row for row in csv.DictReader(io.StringIO(self.out, newline=""))}

    @property
    def counts(self):
        """The ratings' closing summary, which has to add up."""
        line = re.search(r"^Rows: (.*)", self.err, re.M)[1]
        counts = {fate: int(n) for n, fate in (part.split(" ", 1) for part in line.split(", "))}
        assert 2 * counts["read"] == sum(counts.values())
        return {fate: n for fate, n in counts.items() if n}

    def probs(self, item):
        return [float(p) for name, p in self.rows[item].items() if name[:2] == "p_" and name != "p_off_scale"]

    def refused(self, *words):
        assert (self.status, self.out) == (2, ""), self.err
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["streamrasch", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def label(run, tmp_path):
    """Save text or bytes as a file, and label it."""

    def label(content, *args, name="ratings.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run("label", name, *args)

    return label
