"""A scale for every question and target, given or inferred."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxuq.core import InputError, Scale

# One scale a target, by question. Without a question column the only question is "".
ScaleBook = dict[str, list[Scale]]


def parse_scales(options: Sequence[str]) -> dict[str, Scale]:
    """Read `[NAME=]SCALE` options. A scale with no name goes under ""."""
    pairs = (option.rpartition("=") for option in options)
    return {name.strip(): Scale.parse(scale) for name, _, scale in pairs}


def given_scale(given: Mapping[str, Scale], question: str, target: str) -> Scale | None:
    """The most specific of the given scales that applies."""
    folded = {name.casefold(): scale for name, scale in given.items()}
    return next((folded[name] for name in _names(question, target) if name in folded), None)


def _names(question: str, target: str) -> list[str]:
    return [name.casefold() for name in (f"{question}/{target}", question, target) if name] + [""]


def resolve_scales(
    scores: np.ndarray, questions: np.ndarray, targets: Sequence[str], given: Mapping[str, Scale]
) -> ScaleBook:
    """The most specific given scale for each question and target, or else the one its scores show.

    `scores` is `[row, target]`, with NaN where a score is missing.
    """
    unused = {name.casefold() for name in given}
    book: ScaleBook = {}
    for question in map(str, np.unique(questions)):
        book[question] = []
        for column, target in zip(scores.T, targets, strict=True):
            unused -= set(_names(question, target))
            seen = np.unique(column[(questions == question) & ~np.isnan(column)])
            scale = given_scale(given, question, target)
            # A question whose answers all scored alike shows no scale, so it takes the file's.
            book[question].append(scale or Scale.infer(seen if len(seen) > 1 else column))
    if unused:
        raise InputError(f"The scale's name {min(unused)!r} is neither a target nor a question.")
    check_on_scales(scores, questions, targets, book)
    return book


def check_on_scales(
    scores: np.ndarray, questions: np.ndarray, targets: Sequence[str], book: ScaleBook
) -> None:
    """Refuse a score that is not a level. It is never rounded to one."""
    for question, scales in book.items():
        for column, target, scale in zip(
            scores[questions == question].T, targets, scales, strict=True
        ):
            if (strays := column[~scale.holds(column) & ~np.isnan(column)]).size:
                where = f"{target!r}, question {question!r}," if question else repr(target)
                raise InputError(f"The score {strays[0]:g} in {where} is not on the scale {scale}.")
