"""Opening a model folder of any kind."""

from os import PathLike
from typing import Any

import jaxuq
from jaxuq.core import InputError, open_model

_CLASSES = {"scorer": "Scorer", "regressor": "Regressor", "classifier": "Classifier"}


def load_model(path: str | PathLike[str]) -> Any:
    """The Scorer, Regressor or Classifier in a folder. Its kind is the class in lower case."""
    kind = open_model(path).kind
    if kind not in _CLASSES:
        raise InputError(f"The model {path} is a {kind!r}, which needs a newer jaxuq.")
    try:
        return getattr(jaxuq, _CLASSES[kind]).load(path)
    except (KeyError, TypeError) as error:
        raise InputError(f"The model {path} is damaged: model.json: {error!r}.") from None
