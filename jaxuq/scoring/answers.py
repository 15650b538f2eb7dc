"""Checking what a caller gives a Scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxuq.core import InputError, WordScale
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS, label_limit
from jaxuq.tables.markup import without_markup
from jaxuq.tables.scores import ScaleOf, score_columns
from jaxuq.tables.tables import Table


@dataclass(frozen=True, eq=False)
class Answers:
    """Texts with their questions and references. Without questions, each row's is ""."""

    texts: np.ndarray
    questions: np.ndarray
    references: np.ndarray | None

    @classmethod
    def read(cls, texts: Any, questions: Any, references: Any) -> Self:
        texts = _strings("texts", texts, None)
        labels = (
            np.full(len(texts), "")
            if questions is None
            else _strings("questions", questions, len(texts))
        )
        references = None if references is None else _strings("references", references, len(texts))
        if max(map(len, labels), default=0) > (limit := label_limit(len(labels))):
            raise InputError(f"A question's name is over the limit of {limit:,} characters.")
        return cls(texts, labels.astype(str), references)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Any) -> "Answers":
        references = None if self.references is None else self.references[rows]
        return Answers(self.texts[rows], self.questions[rows], references)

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


def read_students(students: Any, rows: int) -> np.ndarray | None:
    return None if students is None else _strings("students", students, rows)


def read_train_only(train_only: Any, rows: int) -> np.ndarray:
    mask = np.zeros(rows, bool) if train_only is None else np.asarray(train_only)
    if mask.shape != (rows,) or mask.dtype != bool:
        raise InputError("train_only must be a list with True or False for each answer.")
    return mask


def _strings(name: str, values: Any, rows: int | None) -> np.ndarray:
    array = np.asarray(values, object)
    if array.ndim != 1 or rows not in (None, len(array)):
        raise InputError(f"{name} must be a list with one string for each answer.")
    strings = np.array(
        ["" if gap else str(v) for v, gap in zip(array, pd.isna(array), strict=True)], object
    )
    for row, text in enumerate(strings):
        if len(text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"Row {row + 1} of the {name} has {len(text):,} characters. The limit is "
                f"{MAX_TEXT_CHARACTERS:,}."
            )
    return strings
