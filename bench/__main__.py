"""Run the benchmarks, each in a process of its own: `python -m bench [NAME...]`."""

import os
import platform
import subprocess
import sys

ALL = [
    "accuracy",
    "readout",
    "experts",
    "streams",
    "report",
    "forecast",
    "predictions",
    "changes",
    "library",
    "label",
    "kafka_speed",
    "patches",
    "formats",
    "live",
    "estimates",
    "soak",
    "page",
    "group",
]
# What docs/results.md needs beyond a benchmark's defaults.
FLAGS = {"readout": ["--left-out"], "experts": ["--draws", "600"]}

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"no benchmark is called {', '.join(sorted(unknown))}; there are {', '.join(ALL)}")

print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n# {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"bench.{name}", *FLAGS.get(name, [])]).returncode:
        failed.append(name)
if failed:
    sys.exit(f"failed: {', '.join(failed)}")
