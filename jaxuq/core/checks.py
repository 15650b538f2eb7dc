"""Checking settings. A dataclass declares each with its check, and `read_settings` fills it.

A check takes a setting's name and value. It returns the value in its proper type, or raises an
`InputError` that names the setting.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from difflib import get_close_matches
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from jaxuq.core.errors import InputError

Declared = TypeVar("Declared")


def read_settings(kind: type[Declared], given: Mapping[str, Any], owner: str) -> Declared:
    """The dataclass `kind` with the `given` values, checked. None stands for the default.

    `owner` says in a message whose settings these are, such as "The method gp".
    """
    declared = {entry.name: entry for entry in fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name not in declared:
            close = get_close_matches(str(name), declared, n=1)
            guess = f"Did you mean {close[0]}? " if close else ""
            known = ", ".join(declared) or "none"
            raise InputError(f"{owner} has no setting {name!r}. {guess}It has: {known}.")
        if value is not None:
            check = declared[name].metadata.get("check")
            values[name] = check(name, value) if check else value
    return kind(**values)


def setting(default: Any, check: Callable[[str, Any], Any]) -> Any:
    """A dataclass field that `read_settings` passes through `check(name, value)`."""
    return field(default=default, metadata={"check": check})


def count(default: int | None, least: int = 1, most: float = math.inf) -> Any:
    """A setting that is a whole number."""
    return setting(default, partial(check_number, least=least, most=most))


def number(default: float | None, least: float = 0.0, most: float = math.inf) -> Any:
    """A setting that is a number, which may equal either limit."""
    return setting(default, partial(check_number, least=float(least), most=most))


def positive(default: float | None, above: float = 0.0, below: float = math.inf) -> Any:
    """A setting that is a number strictly between the limits."""
    return setting(default, partial(check_number, least=float(above), most=below, strict=True))


def choice(default: Any, choices: Iterable[Any]) -> Any:
    """A setting that is one of `choices`."""
    return setting(default, partial(check_choice, choices=tuple(choices)))


def flag(default: bool | None) -> Any:
    """A setting that is true or false."""
    return setting(default, partial(check_type, kind=bool, wanted="true or false"))


def check_number(name: str, value: Any, least: float, most: float, *, strict: bool = False) -> Any:
    """`value` as a plain number. It must be whole where `least` is an int."""
    whole = isinstance(least, int)
    found = _as_number(value, whole)
    if least < found < most or (not strict and found in (least, most)):
        return found
    if strict:
        span = f"above {least:g}" if math.isinf(most) else f"above {least:g} and below {most:g}"
    else:
        span = f"of at least {least}" if math.isinf(most) else f"from {least} to {most}"
    kind = "a whole number" if whole else "a number"
    raise refusal(name, value, f"{kind} {span}")


def check_each(name: str, value: Any, members: int, least: float, most: float) -> Any:
    """`check_number` for one number, or for a list with one for each member."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) or not isinstance(value, Iterable):
        return check_number(name, value, least, most)
    values = [check_number(name, one, least, most) for one in value]
    if len(values) != members:
        raise InputError(f"{name} must be one number, or one for each of the {members} members.")
    return values


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> Any:
    if value not in tuple(choices):
        raise refusal(name, value, "one of " + ", ".join(map(str, choices)))
    return value


def check_type(name: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise refusal(name, value, wanted)
    return value


def refusal(name: str, value: Any, wanted: str) -> InputError:
    return InputError(f"{name} must be {wanted}, not {value!r}.")


def _as_number(value: Any, whole: bool) -> float:
    """NaN for what is no such number."""
    if isinstance(value, bool):
        return math.nan
    if whole:
        return int(value) if isinstance(value, Integral) else math.nan
    try:
        # Text counts too, because `yaml.safe_load` reads 1e-3 as text.
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
