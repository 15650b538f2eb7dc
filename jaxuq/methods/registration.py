"""Adding a method from outside the package."""

import re
from typing import Any

from jaxuq.core import refusal
from jaxuq.methods.measurement import registry as measurement
from jaxuq.methods.scoring import registry as scoring


def register_method(name: str, method: Any) -> None:
    """Let the estimators, `compare` and saved models use `method` under `name`.

    A saved model holds only the name, so register the method again before loading one. A package
    does that for every process, the command line included, with an entry point in the group
    `jaxuq.methods`. Registering a name again replaces its method, unless it is one of jaxuq's own.

    Args:
        name: Letters, digits, `-`, `_` and `.`.
        method: For tables, a subclass of `jaxuq.methods.measurement.Method`. For text, a
            `jaxuq.methods.scoring.Method`.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise refusal("name", name, "letters, digits, '-', '_' and '.'")
    for registry in (measurement.METHODS, scoring.METHODS):
        if registry.accepts(method):
            registry.add(name, method)
            return
    wanted = (
        "a subclass of jaxuq.methods.measurement.Method (the class itself) with `predict` or "
        "`classify`, or a jaxuq.methods.scoring.Method"
    )
    raise refusal("method", method, wanted)
