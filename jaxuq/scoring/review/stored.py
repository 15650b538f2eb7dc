"""Checking what was read back from a JSON record against the types that it was written with."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints


def has_type(value: Any, kind: Any) -> bool:
    """`kind` is an annotation, or a dict of them by key.

    >>> has_type({"a": [[1, None]]}, {"a": list[tuple[float, str | None]]}), has_type("1", float)
    (True, False)
    """
    origin, parts = get_origin(kind), get_args(kind)
    if isinstance(kind, dict):
        has_keys = isinstance(value, dict) and value.keys() >= kind.keys()
        return has_keys and all(has_type(value[key], kind[key]) for key in kind)
    if is_dataclass(kind) and is_dataclass(value):
        return has_type(vars(value), get_type_hints(kind))
    if origin is UnionType:
        return any(has_type(value, part) for part in parts)
    if origin in (list, Sequence, tuple):
        if not isinstance(value, list | tuple):
            return False
        parts = parts if origin is tuple else parts * len(value)
        return len(parts) == len(value) and all(map(has_type, value, parts))
    return isinstance(value, int | float if kind is float else origin or kind)
