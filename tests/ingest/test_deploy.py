import re
from pathlib import Path

import yaml

from streamrasch.cli.ingest import ingest
from tests.support import ROOT


def test_the_bridge_takes_its_manifests_settings(tmp_path):
    config, *_, workload = yaml.safe_load_all((ROOT / "deploy/kubernetes/ingest.yaml").read_text())
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    command, *arguments, path = container["args"]
    file = tmp_path / Path(path).name
    file.write_text(config["data"][file.name] + 'group = "daemons"\n')
    got = ingest.make_context(command, [*arguments, str(file)]).params
    assert (got["from_topic"], got["item"], got["consumer_group"]) == ("annotations", "task.id", None)
    assert got["http"] == ("0.0.0.0", container["ports"][0]["containerPort"])


def test_the_image_reads_avro():
    (extras,) = re.findall(r'pip install .*"\.\[(.*)\]"', (ROOT / "deploy/Dockerfile").read_text())
    assert "avro" in extras.split(",")
