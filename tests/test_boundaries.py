"""Two rules that the import contracts cannot see. A migration describes saved bytes, and so may name a model."""

import ast

import pytest

from streamrasch.model import MODELS, model_named
from tests.support import ROOT

PACKAGE = ROOT / "streamrasch"
CLASSES = {model_named(name).__name__ for name in MODELS}


def asks_which_model(node):
    """It compares with a model's name, lists one, looks something up by one, or names a model's class."""
    match node:
        case ast.Compare():
            asked = [node.left, *node.comparators]
        case ast.Tuple() | ast.List() | ast.Set():
            asked = node.elts
        case ast.Dict():
            asked = node.keys
        case ast.Subscript():
            asked = [node.slice]
        case ast.MatchValue():
            asked = [node.value]
        case _:
            return isinstance(node, ast.Name) and node.id in CLASSES
    return any(isinstance(part, ast.Constant) and part.value in MODELS for part in asked)


def reaches_into_the_state(node):
    return isinstance(node, ast.Attribute) and node.attr == "_state" and ast.unparse(node.value) != "self"


def breaches(rule, *allowed):
    return [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if not any(path.is_relative_to(PACKAGE / folder) for folder in allowed)
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if rule(node)
    ]


def test_nothing_outside_model_asks_which_model_it_is():
    assert breaches(asks_which_model, "model", "storage/migrations") == []


def test_each_model_is_listed_under_its_own_name():
    assert [model_named(name).name for name in MODELS] == list(MODELS)


def test_nothing_outside_engine_reaches_into_its_state():
    assert breaches(reaches_into_the_state, "engine") == []


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (asks_which_model, 'name == "rasch"'),
        (asks_which_model, 'name in ("robust", "ordinal")'),
        (asks_which_model, 'Choice(["robust", "ordinal"])'),
        (asks_which_model, '{"rasch": "scores"}'),
        (asks_which_model, "isinstance(model, Rasch)"),
        (reaches_into_the_state, "engines[0]._state.fit"),
    ],
)
def test_each_rule_sees_a_breach(rule, code):
    assert any(map(rule, ast.walk(ast.parse(code))))
