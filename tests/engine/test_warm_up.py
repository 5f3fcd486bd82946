import os
import signal
import subprocess
import sys

import psutil
import pytest

from streamrasch.engine import warm_up
from tests.daemon.support import wait_for
from tests.support import COMMAND, ROOT

UNCALLED = """
import sys
from numba.core.dispatcher import Dispatcher
from streamrasch.engine import warm_up

warm_up()
modules = [module for name, module in sys.modules.items() if name.startswith("streamrasch.")]
kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
print(len(kernels) > 10, [kernel.__name__ for kernel in kernels if not kernel.signatures])
"""


def test_it_calls_every_kernel_of_the_engine():
    result = subprocess.run([sys.executable, "-c", UNCALLED], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "True []\n", result.stderr


def python(code, folder, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, "-P", "-c", code]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_warm_start_does_not_load_numbas_compiler():
    warm_up()
    code = "import sys; from streamrasch.engine import warm_up; warm_up(); print(list(sys.modules))"
    assert "numba.np.linalg" not in python(code, ROOT)


HELPED = """
import psutil
from streamrasch.core.scale import Scale
from streamrasch.engine import Engine, compiling_on_two_cores, warm_up
from streamrasch.engine.kernels.responsibilities import recompute_items, sum_items
from streamrasch.model.worker_kernels import fit_workers

with compiling_on_two_cores():
    Engine(Scale("1..2"))
    (helper,) = psutil.Process().children()
    print(helper.wait())
    warm_up()
print([len(kernel.stats.cache_misses) for kernel in (recompute_items, sum_items, fit_workers)])
"""


@pytest.mark.slow
def test_another_process_compiles_the_m_step_and_ignores_the_working_folder(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    assert python(HELPED, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "kernels")) == "0\n[0, 0, 0]\n"


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_daemon_that_is_stopped_while_it_compiles_leaves_no_process(broker, tmp_path, how, status):
    flags = ["--levels", "1..5", "--state", tmp_path / "state", "--bootstrap-servers", broker.servers]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    with psutil.Popen([*COMMAND, "run", *flags], cwd=ROOT, env=environment, stderr=subprocess.PIPE) as daemon:
        (helper,) = wait_for(lambda: [child for child in daemon.children() if "-P" in child.cmdline()])
        daemon.send_signal(how)
        assert b"warning" not in daemon.stderr.read()
        assert daemon.wait() == status

    def has_ended():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended)
    assert not list(tmp_path.rglob("*fit_workers*"))  # so it did not go on to the end of its work
