"""Answers as people and judges write them, which the scale itself reads."""

import pytest

from streamrasch.core.errors import InputError, Rejected
from streamrasch.core.scale import Scale


@pytest.mark.parametrize(
    "text", ["4/5", "4 / 5", "4.0/5", "4 out of 5", "4 - Agree", "4: Agree", "4. Agree", "4 (Agree)", "4=ok"]
)
def test_the_level_four(text):
    assert Scale("1..5").code(text) == 3


@pytest.mark.parametrize(
    "text", ["4/10", "6/5", "3 - 4", "3.5/5", "7 - Agree", "1. Fine. Rating: 4", "4/5/24"]
)
def test_what_does_not_fit(text):
    with pytest.raises(Rejected):
        Scale("1..5").code(text)


def test_captions():
    assert [Scale("1..5").code(text) for text in ("3 - Not sure", "9 - Not sure")] == [2, 5]
    assert Scale("bad,good").code("2 - Good") == 1


def test_inferred():
    assert str(Scale.inferred([10, 20.0, "30", "idk"])) == "10..30"
    assert str(Scale.inferred({"1/5": 2, "3 - Fair": 1, "9": 1}, dont_know=9)) == "1..5"
    with pytest.raises(InputError, match="levels=low"):
        Scale.inferred(["bad", "good"], option="levels=")


@pytest.mark.parametrize("usual", ["{}", "{}/5", "{} - fine"])
@pytest.mark.parametrize("stray", ["7/10", "4.5/5"])
def test_a_stray_form_does_not_change_the_inferred_scale(usual, stray):
    assert str(Scale.inferred({usual.format(n): 12 for n in range(1, 6)} | {stray: 1})) == "1..5"
