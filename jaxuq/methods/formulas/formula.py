"""A user's formula, written as arithmetic such as `a * exp(-x / tau)`. No code is ever run."""

import ast
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from jaxuq.core import InputError

CONSTANTS = {"pi": np.pi}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_NUMPY = "exp log log10 sqrt sin cos tan arcsin arccos arctan sinh cosh tanh"
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    # Unlike NumPy's, this keeps a complex step.
    "abs": lambda value: np.where(value.real < 0, -value, value),
}
# A wavelength is called lambda, so Python's own words wear this ending while they are parsed.
_DISGUISE = "_ǂ"
_KEYWORD = re.compile(rf"\b({'|'.join(keyword.kwlist)})\b")


def evaluate_formula(formula: str, names: Mapping[str, Any], advice: str = "") -> np.ndarray:
    """The formula's value. It takes complex numbers too. `advice` ends a refusal.

    >>> float(evaluate_formula("lambda * x^2 + exp(0)", {"lambda": 3.0, "x": 2.0}))
    13.0
    """
    names = CONSTANTS | {as_parsed(name): value for name, value in names.items()}
    try:
        return _value(_parse(formula), names, advice)
    except (RecursionError, OverflowError):
        raise InputError(f"The formula {formula!r} is not arithmetic.") from None


def call_function(function: Callable[..., Any], /, *arguments: Any, **names: Any) -> np.ndarray:
    """The value of a Python function that stands for a formula. It may use `jax.numpy`."""
    import jax

    # It stays on the CPU, because a TPU has no complex128.
    with jax.enable_x64(True), jax.default_device("cpu"):
        return np.asarray(function(*arguments, **names))


def formula_names(formula: str) -> list[str]:
    """The names of the quantities in a formula, in the order that they first appear.

    >>> formula_names("V * cos(phi) / I + pi * V")
    ['V', 'phi', 'I', 'pi']
    """
    nodes = list(ast.walk(_parse(formula)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    named = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    return list(dict.fromkeys(node.id for node in sorted(named, key=lambda n: n.col_offset)))


def as_parsed(name: str) -> str:
    """A name as the parser spells it, which makes the micro sign a Greek mu."""
    return unicodedata.normalize("NFKC", name)


def _value(node: ast.expr, names: Mapping[str, Any], advice: str) -> Any:
    # Not a closure: one that calls itself would keep every block of draws until a collection.
    value = partial(_value, names=names, advice=advice)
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
            return _FUNCTIONS[name](value(argument))
    raise InputError(
        f"The formula cannot use {ast.unparse(node).replace(_DISGUISE, '')!r}. It may use "
        f"+ - * / ^, {', '.join([*_FUNCTIONS, *names])}{advice}."
    )


@lru_cache(maxsize=16)
def _parse(formula: str) -> ast.expr:
    text = _KEYWORD.sub(rf"\1{_DISGUISE}", " ".join(formula.split()).replace("^", "**"))
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"The formula {formula!r} is not arithmetic. Give its right-hand side alone, with * "
            "for each product, such as 'a * exp(-x / tau)'."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id.removesuffix(_DISGUISE)
    return tree
