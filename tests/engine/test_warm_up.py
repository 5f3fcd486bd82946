import subprocess
import sys

from tests.support import ROOT

UNCALLED = """
import sys
from numba.core.dispatcher import Dispatcher
from streamrasch.engine import warm_up

warm_up()
modules = [module for name, module in sys.modules.items() if name.startswith("streamrasch.")]
kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
entry_points = [kernel for kernel in kernels if not kernel.targetoptions.get("no_cpython_wrapper")]
print(len(entry_points) > 10, [kernel.__name__ for kernel in entry_points if not kernel.signatures])
"""


def test_it_calls_every_kernel_of_the_engine():
    result = subprocess.run([sys.executable, "-c", UNCALLED], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == "True []\n", result.stderr
