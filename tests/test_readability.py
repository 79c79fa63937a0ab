"""Two rules of the house style that ruff cannot check."""

import ast
import functools
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


@functools.cache
def nodes():
    paths = [path for folder in ("analysis", "llm", "haoline_tui") for path in (ROOT / folder).rglob("*.py")]
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


def test_no_conditional_expression_holds_another():
    conditionals = [(path, node) for path, node in nodes() if isinstance(node, ast.IfExp)]
    assert conditionals
    for path, node in conditionals:
        assert sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) == 1, f"{path}:{node.lineno}"


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for _, node in nodes() if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == []
