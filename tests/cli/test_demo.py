import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from streamrasch.daemon.status import Status
from tests.daemon.support import wait_for
from tests.support import COMMAND, ROOT, streamrasch
from tests.web.site import Site

CLOSING = r"streamrasch ([\d.]+)%, majority vote ([\d.]+)%"


def test_off_a_terminal_it_prints_plain_lines_and_beats_majority_vote():
    result = streamrasch("demo", "--seconds", 2)
    assert result.returncode == 0, result.stderr
    assert result.stdout.isascii() and "\x1b" not in result.stdout
    confidence = [int(figure) for figure in re.findall(r"mean confidence (\d+)%", result.stdout)]
    assert len(confidence) > 1 and confidence[-1] > confidence[0]
    ours, majority = map(float, re.search(CLOSING, result.stdout.splitlines()[-1]).groups())
    assert ours < majority
    assert "The expert labelled 60 at random" in result.stdout and abs(confidence[-1] - (100 - ours)) < 8
    assert (
        int(re.search(r"Finished 1,500 of 1,500 items .* (\d+) of them need an expert", result.stdout)[1]) > 0
    )


@pytest.mark.slow
def test_on_a_terminal_it_draws_in_place(tmp_path):
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1", "PYTHONUTF8": "1", "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "demo", "--seconds", "1"], stdout=terminal, cwd=ROOT, env=env) as demo:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    os.close(screen)
    assert demo.returncode == 0 and not os.listdir(tmp_path)
    assert shown.count(b"item-0001") > 1 and b"\x1b[1A" in shown and re.search(CLOSING.encode(), shown)


def test_it_serves_the_page_while_it_runs_and_afterwards():
    command = [*COMMAND, "demo", "--seconds", "1", "--http", "127.0.0.1:0", "--http-write"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, cwd=ROOT
    ) as demo:
        try:
            said = (line.strip() for line in demo.stderr if "Compiling" not in line)
            url = re.search(r"http://127\.0\.0\.1:\d+/", next(said))[0]
            site, seen = Site(Status(), url, next(said).rpartition(" ")[2]), set()

            def is_complete():
                code, body, _ = site.fetch("api/status", site.headers)
                seen.add(json.loads(body).get("ratings"))
                return code == 200 and json.loads(body)["complete"]  # it is busy while it compiles

            wait_for(is_complete, 120)
            assert len(seen) > 3 and "stays up" in next(said)
            status = site.get("status")
            assert (status["finished"], status["statuses"]["open"], status["statuses"]["gold"]) == (
                1500,
                0,
                60,
            )
            item = site.get("items", status="needs_expert")["items"][0]["item"]
            assert site.post({"op": "gold", "item": item, "label": "good"})[0] == 200
            wait_for(lambda: site.get("item", id=item)["status"] == "gold")
            assert site.fetch("readyz")[0] == 200
        finally:
            demo.terminate()
    assert demo.returncode == 0
