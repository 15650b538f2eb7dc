"""What a `Scorer` is told about its targets: their names and their scales."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from jaxuq.core import InputError, Scale, WordScale
from jaxuq.tables.scale_book import ScaleBook, parse_scales
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)
GivenScale = Scale | str | Sequence[str]


def given_scales(scale: GivenScale | Mapping[str, GivenScale] | None) -> dict[str, Scale]:
    """By target, question or "question/target". A scale for all goes under ""."""
    if scale is None:
        return {}
    if isinstance(scale, str):
        return parse_scales([scale])
    named = scale if isinstance(scale, Mapping) else {"": scale}
    return {str(name): _as_scale(one) for name, one in named.items()}


def _as_scale(given: GivenScale) -> Scale:
    if isinstance(given, list | tuple):
        return WordScale.of(map(str, given))
    return Scale.parse(str(given))


def target_names(given: Sequence[str] | None, scores: Any, count: int) -> list[str]:
    plain = ["score"] if count == 1 else [f"score{number + 1}" for number in range(count)]
    names = list(map(str, getattr(scores, "columns", plain) if given is None else given))
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"The {count} target(s) need as many different names, not {names}.")
    return names


def log_scales(scales: ScaleBook, targets: list[str]) -> None:
    for number, target in enumerate(targets):
        questions: dict[Scale, list[str]] = {}
        for question, of_question in scales.items():
            questions.setdefault(of_question[number], []).append(question)
        for scale, names in questions.items():
            where = f" in {listed(names)}" if len(questions) > 1 else ""
            logger.info("Scale of %s%s: %s.", target, where, scale.described.removeprefix("from "))
