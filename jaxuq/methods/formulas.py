"""A user's formula, such as `a * exp(-x / tau)`, and its slopes. No code in it is ever run.

A Python function may stand for one. Only that loads JAX, so `jaxuq propagate` starts quickly.
"""

import ast
import keyword
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import differentiate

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
Function = Callable[[np.ndarray], np.ndarray]

_COMPLEX_STEP = 1e-100
# As shares of the scale. No one step suits both an offset and the centre of a narrow peak.
_FIRST_STEPS = 2.0 ** -np.arange(3, 50, 4)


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


def derivative(
    function: Function, at: ArrayLike, scale: ArrayLike, *, analytic: bool = False
) -> np.ndarray:
    """The slope of each value of `function`. `at` is one number, or one for each value.

    A complex step takes one call and is exact to rounding, but it is silently wrong for `abs` and
    the like. So unless the function is known to be `analytic`, it counts only where a real
    difference bears it out. SciPy finds the other slopes. `scale` is the argument's usual size.

    >>> derivative(lambda a: np.abs(a) ** 3, [-2.0, 1.0], 1.0).round(8).tolist()
    [-12.0, 3.0]
    """
    at, scale = np.asarray(at, float), np.asarray(scale, float)
    with np.errstate(all="ignore"):
        slope = _by_complex_step(function, at, _COMPLEX_STEP)
        trusted = np.isfinite(slope)
        if analytic:
            # A slope that grows as the step shrinks is infinite, like that of a root at 0.
            longer = _by_complex_step(function, at, 1e10 * _COMPLEX_STEP)
            trusted = trusted & (np.abs(slope) <= 1.001 * np.abs(longer) + _COMPLEX_STEP)
        else:
            step = 1e-6 * scale
            rough = (_defined(function, at, step) - _defined(function, at, -step)) / (2 * step)
            # Two zeros prove nothing: the step may have leapt over a narrow peak.
            trusted = trusted & (np.abs(slope - rough) < 1e-6 * np.abs(rough))
        if trusted.all():
            return slope
        centre = function(at)
        slope, wanted = slope + np.zeros(centre.shape), np.broadcast_to(~trusted, centre.shape)
        # Powers of 2, which the argument takes on without rounding.
        unit = 2.0 ** np.round(np.log2(scale))
        by_unit = _by_differences(lambda step: _defined(function, at, step * unit)[wanted])
        slope[wanted] = by_unit / np.broadcast_to(unit, centre.shape)[wanted]
        return slope


def _by_complex_step(function: Function, at: np.ndarray, step: float) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of imaginary parts that the function drops.
        try:
            return np.imag(function(at + 1j * step)) / step
        except (TypeError, ValueError, NotImplementedError):
            return np.array(np.nan)


def _by_differences(function: Function) -> np.ndarray:
    """Each value's slope at 0: the surest of SciPy's estimates from several first steps."""
    centre = function(np.zeros(()))

    def moved(steps: np.ndarray) -> np.ndarray:
        """SciPy asks for `[first step, value, point]`, and one call gives every value."""
        values = [function(step) - centre for step in steps[:, 0].ravel()]
        return np.reshape(values, (len(steps), -1, len(centre))).swapaxes(1, 2).reshape(steps.shape)

    start, first = np.zeros(len(centre)), _FIRST_STEPS[:, None]
    found = differentiate.derivative(
        moved, start, initial_step=first, order=4, maxiter=2, step_factor=4, preserve_shape=True
    )
    rounding = np.finfo(float).eps * np.abs(centre) / (first / 16)
    doubt = np.nan_to_num((found.error + rounding) / np.abs(found.df), nan=np.inf)
    # Beside a kink the long steps find a slope, and the short ones rightly find none.
    doubt[(found.df == 0) & (found.error == 0)] = 1e-2
    return np.take_along_axis(found.df, doubt.argmin(0)[None], 0)[0]


def _defined(function: Function, at: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The value a step away. NaN outside the function's domain."""
    try:
        return function(at + step)
    except (ArithmeticError, ValueError):
        return function(at) * np.nan
