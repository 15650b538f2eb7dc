"""Declaring a method's settings, and checking those that a user gives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import field, fields
from numbers import Integral
from typing import Any

from jaxuq.core.errors import InputError
from jaxuq.methods.measurement.method import Method


def setting(default: Any, wanted: str, read: Callable[[Any], Any]) -> Any:
    """A dataclass field. `read` returns a good value in its proper type, and else None."""
    return field(default=default, metadata={"wanted": wanted, "read": read})


def choice(*options: str) -> Any:
    """One of `options`, the first by default."""
    wanted = "one of " + ", ".join(options)
    return setting(options[0], wanted, lambda value: value if value in options else None)


def count(default: int, least: int = 1) -> Any:
    def read(value: Any) -> int | None:
        return int(value) if isinstance(value, Integral) and int(value) >= least else None

    return setting(default, f"a whole number of at least {least}", read)


def number(default: float | None, above: float = 0.0, below: float = math.inf) -> Any:
    wanted = f"a number above {above:g}" + (f" and below {below:g}" if below < math.inf else "")
    # YAML reads 1e-3 as text, hence float().
    return setting(default, wanted, lambda v: float(v) if above < float(v) < below else None)


def configure(kind: type[Method], name: str, given: Mapping[str, Any]) -> Method:
    """The method with the `given` settings. None stands for the default."""
    declared = {entry.name: entry.metadata for entry in fields(kind)}
    values = {}
    for key, value in given.items():
        if key not in declared:
            known = ", ".join(declared) or "none"
            raise InputError(f"The method {name} has no setting {key!r}. It has: {known}.")
        if value is None:
            continue
        try:
            values[key] = declared[key]["read"](value)
        except (TypeError, ValueError):
            values[key] = None
        if values[key] is None:
            raise InputError(f"The setting {key} must be {declared[key]['wanted']}, not {value!r}.")
    return kind(**values)
