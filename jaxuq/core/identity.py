"""Digests that tell one run's data and settings from another's."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, plain values, functions' names, and lists, dicts and dataclasses of them.

    >>> fingerprint({"rows": np.ones(2)}) == fingerprint({"rows": np.ones((2, 1))})
    False
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(str(part.shape).encode() + part.tobytes())
        else:
            digest.update(json.dumps(part, sort_keys=True, default=_plain).encode())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype == object or not value.ndim else fingerprint(value)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__name__, fields]
    return getattr(value, "__qualname__", type(value).__qualname__)
