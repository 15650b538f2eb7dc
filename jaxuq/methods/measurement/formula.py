"""A user's curve, written as arithmetic such as `a * exp(-x / tau)`. No code is ever run."""

import ast
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxuq.core.errors import InputError

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh", "arctan")


def evaluate_formula(formula: str, names: Mapping[str, Any]) -> np.ndarray:
    """The formula's value. It takes complex numbers too.

    >>> float(evaluate_formula("a * x^2 + exp(0)", {"a": 3.0, "x": 2.0}))
    13.0
    """
    names = {"pi": np.pi, **names}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as constant):
                return np.float64(constant)
            case ast.Name(name) if name in names:
                return np.asarray(names[name])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return getattr(np, name)(value(argument))
        raise InputError(
            f"The function cannot use {ast.unparse(node)!r}. It may use + - * / ^, "
            f"{', '.join([*_FUNCTIONS, *names])}, and any coefficient named in `initial`."
        )

    try:
        return value(ast.parse(formula.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError):
        raise InputError(f"The function {formula!r} is not arithmetic.") from None
