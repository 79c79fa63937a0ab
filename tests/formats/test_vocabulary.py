"""Readers and analysis share one vocabulary, with no word that only one side uses."""

import ast
import dataclasses
from pathlib import Path

import pytest

import haoline_analysis
from haoline_analysis.formats.builder import scalar_in
from haoline_analysis.graph import Function, Kind, NodeFacts

ROOT = Path(haoline_analysis.__file__).parent
READERS = ["formats"]
ANALYSIS = ["blocks", "costs", "hardware", "risks", "structure"]
FACTS = {field.name for field in dataclasses.fields(NodeFacts)}


def syntax(folders):
    for folder in folders:
        for path in (ROOT / folder).rglob("*.py"):
            yield from ast.walk(ast.parse(path.read_text()))


def attributes_of(owner, folders):
    """Every NAME in `owner.NAME` or `anything.owner.NAME`."""
    found = [node for node in syntax(folders) if isinstance(node, ast.Attribute)]
    return {node.attr for node in found if ast.unparse(node.value).rpartition(".")[2] == owner}


@pytest.mark.parametrize("side", [READERS, ANALYSIS], ids=["produced", "used"])
def test_every_function_is(side):
    assert attributes_of("Function", side) == {member.name for member in Function}


def test_every_fact_is_set_by_a_reader():
    calls = [node for node in syntax(READERS) if isinstance(node, ast.Call)]
    making = [call for call in calls if ast.unparse(call.func) in ("NodeFacts", "replace")]
    assert {keyword.arg for call in making for keyword in call.keywords} >= FACTS


def test_every_fact_is_read():
    assert attributes_of("facts", READERS + ANALYSIS) == FACTS


def test_no_function_is_spelled_like_a_kind():
    """Both are keys of one index, and are compared as text."""
    assert set(Function).isdisjoint(Kind)


def test_analysis_compares_no_op_with_a_name():
    comparisons = [node for node in syntax(ANALYSIS) if isinstance(node, ast.Compare)]
    assert comparisons
    assert [ast.unparse(node) for node in comparisons if ast.unparse(node.left).endswith(".op")] == []


@pytest.mark.parametrize(
    ("dtype", "raw", "value"),
    [
        ("fp32", b"\x28\x6b\x6e\xce", -1e9),
        ("fp16", b"\x00\x38", 0.5),
        ("bf16", b"\x00\x40", 2.0),
        ("fp64", bytes(6) + b"\xf0\x3f", 1.0),
        ("fp32", bytes(8), None),
        ("int32", bytes(4), None),
        (None, b"", None),
    ],
)
def test_only_one_float_is_a_scalar(dtype, raw, value):
    assert scalar_in(dtype, raw) == value
