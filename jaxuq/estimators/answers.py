"""Checking what a caller gives a Scorer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxuq.core.errors import InputError
from jaxuq.data.cells import MAX_TEXT_CHARACTERS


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
        return cls(texts, labels.astype(str), references)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Any) -> "Answers":
        references = None if self.references is None else self.references[rows]
        return Answers(self.texts[rows], self.questions[rows], references)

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


def read_scores(scores: Any, rows: int) -> np.ndarray:
    """`[row]` or `[row, target]` floats, with NaN for a missing score."""
    try:
        values = np.asarray(scores, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Scores must be numbers: {error}.") from None
    if values.ndim not in (1, 2) or len(values) != rows:
        raise InputError(f"There are {rows} texts, but the scores have the shape {values.shape}.")
    if np.isinf(values).any():
        raise InputError("Scores must be finite. Use NaN for a missing one.")
    return values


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
