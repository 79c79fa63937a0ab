"""docs/risks.md lists the product's rules, and no others. The product's list is read from its source."""

import ast
import re
from pathlib import Path

import haoline_analysis

PAGE = Path(__file__).parents[2] / "docs/risks.md"


def _loop_values(name, function):
    """What a name takes in `for name, ... in (("a", ...), ("b", ...))`."""
    for loop in ast.walk(function):
        if isinstance(loop, ast.For) and isinstance(loop.target, ast.Tuple) and isinstance(loop.iter, ast.Tuple):
            targets = [ast.unparse(target) for target in loop.target.elts]
            if name in targets:
                yield from (row.elts[targets.index(name)] for row in loop.iter.elts)


def _ids(value, function):
    """The ids that an expression can be. A family, such as f"measured-{cause}", is its prefix."""
    if isinstance(value, ast.Constant):
        return {value.value}
    if isinstance(value, ast.JoinedStr):
        return _ids(value.values[0], function)
    if isinstance(value, ast.IfExp):
        return _ids(value.body, function) | _ids(value.orelse, function)
    if isinstance(value, ast.Name):
        return {found for each in _loop_values(value.id, function) for found in _ids(each, function)}
    return set()


def product_rules():
    found = set()
    for path in Path(haoline_analysis.__file__).parent.rglob("*.py"):
        functions = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef)]
        for function in functions:
            for call in ast.walk(function):
                if not isinstance(call, ast.Call) or ast.unparse(call.func) != "Finding":
                    continue
                first = call.args[0] if call.args else next(each.value for each in call.keywords if each.arg == "id")
                if "self.id" in ast.unparse(first):  # a user's own rule, or a copy of a finding
                    continue
                ids = _ids(first, function)
                assert ids, f"{path.name}:{call.lineno}: write the rule's id as a literal, so that it can be listed"
                found |= ids
    return found


def documented_rules():
    """The first cell of each row, in every table headed Rule. `measured-CAUSE` is its prefix."""
    tables = re.findall(r"^\| Rule \|.*\n((?:\|.*\n)+)", PAGE.read_text(), re.MULTILINE)
    cells = [row.split("|")[1] for table in tables for row in table.splitlines()]
    return {re.sub("[A-Z]+$", "", name) for cell in cells for name in re.findall("`(.+?)`", cell)}


def test_every_rule_is_documented():
    assert product_rules() - documented_rules() == set()


def test_every_documented_rule_exists():
    documented = documented_rules()
    assert "over-memory" in documented
    assert documented - product_rules() == set()
