import numba
import numpy as np
import pytest
from numba.core import compiler

from streamrasch.jit import on_first_compile, subroutine
from streamrasch.jit.threads import on_two_threads


def test_compiling_is_announced_once_and_only_when_it_happens():
    said, double, triple = [], numba.njit(lambda x: 2 * x), numba.njit(lambda x: 3 * x)
    for _ in range(2):
        with on_first_compile(lambda: said.append("compiling")):
            assert double(triple(1)) == 6
    assert said == ["compiling"]


def test_a_failure_on_the_second_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        on_two_threads(lambda half: 1 / (1 - half))


@subroutine
def _plus(value, step):
    return value + step


def test_a_subroutine_is_compiled_once_for_all_integers_and_constants(monkeypatch):
    compiled, compile_extra = [], compiler.compile_extra

    def noted(typing, target, function, *rest, **options):
        compiled.append(function)
        return compile_extra(typing, target, function, *rest, **options)

    monkeypatch.setattr(compiler, "compile_extra", noted)
    sums = numba.njit(lambda small, wide: (_plus(small, 1), _plus(wide, -1), _plus(small, small)))
    assert sums(np.int8(127), 2**40) == (128, 2**40 - 1, 254)
    assert compiled.count(_plus) == 1
