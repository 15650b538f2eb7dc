"""The finer settings of a scorer, which `--config` and `Scorer(settings=...)` take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Self

from jaxuq.core.errors import InputError

_CHOICES = {"precision": ("float32", "bfloat16"), "pooling": ("cls", "summary", "mean")}
_RANGES = {
    "learning_rate": (1e-9, 1.0),
    "batch_size": (1, 4096),
    "trained_layers": (1, 64),
    "lora_rank": (0, 256),
    "window": (16, 8192),
    "validation": (0.02, 0.5),
    "member_share": (0.1, 1.0),
    "rows_per_ensemble": (20, math.inf),
    "dropout_samples": (2, 1000),
    "chunk": (1, math.inf),
    "cache_megabytes": (0, math.inf),
    "checkpoint_seconds": (0.0, math.inf),
}


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to jaxuq. docs/scoring.md explains each."""

    learning_rate: float | None = None
    batch_size: int = 16
    trained_layers: int = 2
    lora_rank: int = 0
    pooling: str = "summary"
    window: int | None = None
    validation: float = 0.1
    member_share: float = 0.9
    rows_per_ensemble: int = 200
    dropout_samples: int = 10
    precision: str | None = None
    chunk: int | None = None
    remat: bool | None = None
    cache_megabytes: int = 2048
    checkpoint_seconds: float = 120.0

    @classmethod
    def read(cls, given: Mapping[str, Any] | None) -> Self:
        """Check names, types and ranges."""
        known = [field.name for field in fields(cls)]
        checked = {}
        for name, value in (given or {}).items():
            if name not in known:
                raise InputError(
                    f"There is no setting {name!r}. The settings are {', '.join(known)}."
                )
            if value is None:
                continue
            if name in _RANGES:
                checked[name] = check_number(name, value, *_RANGES[name])
            else:
                checked[name] = check_choice(name, value, _CHOICES.get(name, (True, False)))
        return cls(**checked)


def check_number(name: str, value: Any, least: float, most: float) -> Any:
    """`value` as a plain number. It must be whole where `least` is an int."""
    whole = isinstance(least, int)
    numeric = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (numeric and least <= value <= most):
        span = f"of at least {least}" if math.isinf(most) else f"from {least} to {most}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}.")
    return int(value) if whole else float(value)


def check_choice(name: str, value: Any, choices: Any) -> Any:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")
    return value
