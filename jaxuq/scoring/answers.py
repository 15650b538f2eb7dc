"""Reading and checking what a caller gives a Scorer: answers, scores, targets and scales."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxuq.core import InputError, Scale, WordScale
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS, label_limit
from jaxuq.tables.markup import without_markup
from jaxuq.tables.questions import QuestionBook, own_references
from jaxuq.tables.scores import ScaleBook, ScaleOf, parse_scales, score_columns
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)
GivenScale = Scale | str | Sequence[str]


@dataclass(frozen=True, eq=False)
class Answers:
    """Texts with their questions and references. Without questions, each row's is ""."""

    texts: np.ndarray
    questions: np.ndarray
    references: np.ndarray | None

    @classmethod
    def read(cls, texts: Any, questions: Any, references: Any) -> Self:
        texts = read_strings("texts", texts, None)
        labels = np.full(len(texts), "")
        if questions is not None:
            labels = read_strings("questions", questions, len(texts))
        if references is not None:
            references = read_strings("references", references, len(texts))
        if max(map(len, labels), default=0) > (limit := label_limit(len(labels))):
            raise InputError(f"A question's name is over the limit of {limit:,} characters.")
        return cls(texts, labels.astype(str), references)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Any) -> "Answers":
        references = None if self.references is None else self.references[rows]
        return Answers(self.texts[rows], self.questions[rows], references)

    def with_references_of(self, book: QuestionBook) -> "Answers":
        """Where these have none, each gets its question's, if the questions have any."""
        own = own_references(book, self.questions.tolist())
        if own is None or self.references is not None:
            return self
        return Answers(self.texts, self.questions, np.array(own, object))

    def without_markup(self) -> "Answers":
        def plain(texts: np.ndarray) -> np.ndarray:
            return np.array(list(map(without_markup, texts)), object)

        references = None if self.references is None else plain(self.references)
        return Answers(plain(self.texts), self.questions, references)

    def lists(self) -> tuple[list[str], list[str] | None]:
        """The texts and the references."""
        return self.texts.tolist(), None if self.references is None else self.references.tolist()

    def distinct(self) -> tuple["Answers", np.ndarray]:
        """Each different answer once, and where each row's answer is among them."""
        texts, references = self.lists()
        seen: dict[tuple[str, ...], int] = {}
        keys = zip(texts, self.questions.tolist(), references or texts, strict=True)
        places = np.array([seen.setdefault(key, len(seen)) for key in keys], int)
        return self.take(np.unique(places, return_index=True)[1]), places


def score_shape(scores: Any, rows: int) -> tuple[int, ...]:
    """`(row,)` or `(row, target)`."""
    shape = np.asarray(scores, object).shape
    if len(shape) not in (1, 2) or shape[0] != rows:
        raise InputError(f"There are {rows} texts, but the scores have the shape {shape}.")
    return shape


def score_values(
    scores: Any, questions: np.ndarray, targets: Sequence[str], scales: Sequence[ScaleOf]
) -> np.ndarray:
    """`[row, target]` floats, with NaN for a missing score. Words become their levels' numbers."""
    shape = (len(questions), len(targets))
    if np.prod(score_shape(scores, len(questions))) != np.prod(shape):
        raise InputError(f"The model has {len(targets)} target(s); give a score for each.")
    try:
        values = np.asarray(scores, float).reshape(shape)
    except (TypeError, ValueError) as error:
        used = (scale_of(question) for scale_of in scales for question in set(questions.tolist()))
        if not any(isinstance(scale, WordScale) for scale in used):
            raise InputError(f"Scores must be numbers, or words of the scale: {error}.") from None
        cells = np.array(scores, object).reshape(shape)
        cells[pd.isna(cells)] = None
        table = Table.from_columns(dict(zip(targets, cells.T, strict=True)))
        return score_columns(table, targets, questions, scales)
    if np.isinf(values).any():
        raise InputError("Scores must be finite. Use NaN for a missing one.")
    return values


def read_strings(name: str, values: Any, rows: int | None) -> np.ndarray:
    array = np.asarray(values, object)
    if array.ndim != 1 or rows not in (None, len(array)):
        raise InputError(f"`{name}` must be a list with one string for each answer.")
    strings = np.array(list(map(str, np.where(pd.isna(array), "", array))), object)
    for row, text in enumerate(strings):
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"Row {row + 1} of the {name} has {len(text):,} characters. The limit is "
                f"{MAX_TEXT_CHARACTERS:,}."
            )
    return strings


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
