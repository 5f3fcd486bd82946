"""The commands of docs/running-a-job.md, in one shell, on Apache Kafka."""

import json
import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

from tests.broker import free_port
from tests.support import ROOT, need_program, read_rows


def test_the_guide_runs_a_job_and_starts_the_next(broker, tmp_path):
    for program in ("bash", "curl", "openssl"):
        need_program(program, f"install {program}")
    guide = (ROOT / "docs/running-a-job.md").read_text()
    guide = guide.replace("8080", str(free_port())).replace("--topic ", f"--topic t{uuid.uuid4().hex[:8]}-")
    blocks = {
        kind: "".join(re.findall(rf"```{kind}\n(.*?)```", guide, re.DOTALL)) for kind in ("sh", "python")
    }
    (tmp_path / "work.py").write_text(blocks["python"])
    script = re.sub(r"^streamrasch", "python -m streamrasch", blocks["sh"], flags=re.MULTILINE)
    script = script.replace("sleep 1", "sleep 0.1") + "api 'api/next?worker=w11'"
    env = os.environ | {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "STREAMRASCH_BOOTSTRAP_SERVERS": broker.servers,
        "no_proxy": "*",
    }
    with open(tmp_path / "out", "w") as out:
        shell = subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, stdout=out, process_group=0)
    try:
        assert shell.wait(240) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the guide leaves its second daemon running

    labels = {row["item"]: row["label"] for row in read_rows(tmp_path / "may.csv")}
    assert labels == {f"photo-{n}": str(1 + n % 5) for n in range(1, 21)}
    answers = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines() if line != "ok"]
    _, for_the_expert, _, status, for_the_banned = answers
    assert [item["sample"] for item in for_the_expert["items"]] == ["random"] * 3
    assert status["workers"] >= 4 and status["items"] == 0
    assert for_the_banned == {"items": []}
