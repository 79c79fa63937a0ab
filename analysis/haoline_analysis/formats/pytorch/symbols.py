"""Symbolic sizes of an exported program, evaluated from an allow-list. Never eval, never sympify."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from haoline_analysis.formats.builder import Size, Sizes


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > 8 or abs(base) > 2**64:
        raise OverflowError
    return Fraction(base) ** exponent


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Integer": int,
    "Rational": Fraction,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Min": min,
    "Max": max,
    "CeilDiv": lambda a, b: -(-a // b),
    **dict.fromkeys(("Float", "ToFloat"), float),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
    "TruncToInt": math.trunc,
}


def _value(node: ast.expr, sizes: Sizes) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id == "Symbol":
            return sizes[ast.literal_eval(node.args[0])]
        arguments = [_value(argument, sizes) for argument in node.args]
        if node.func.id != "Float" and any(isinstance(argument, str) for argument in arguments):
            raise TypeError
        return _FUNCTIONS[node.func.id](*arguments)
    literal = ast.literal_eval(node)
    if not isinstance(literal, int | float | str):
        raise TypeError
    return literal


@functools.lru_cache(maxsize=4096)
def formula(expression: str) -> Size:
    """Turn a symbolic size into a function, or a lone symbol into its name. What is not understood is unknown."""
    try:
        tree = ast.parse(expression, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "Symbol":
        return str(ast.literal_eval(tree.args[0]))

    def evaluate(sizes: Sizes) -> int | None:
        try:
            size = int(_value(tree, sizes))
        except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
            return None
        return size if 0 <= size < 2**63 else None

    return evaluate
