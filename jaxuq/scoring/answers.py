"""Reading and checking what a caller gives a Scorer: answers, scores, targets and scales."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxuq.core import InputError, Scale, WordScale
from jaxuq.scoring.raters import read_raters
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS, label_limit
from jaxuq.tables.copies import find_originals
from jaxuq.tables.markup import without_markup
from jaxuq.tables.scores import ScaleBook, ScaleOf, parse_scales, score_columns
from jaxuq.tables.splits import Records
from jaxuq.tables.tables import Table
from jaxuq.tables.trained_rows import TrainedRows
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


@dataclass(frozen=True, eq=False)
class MarkedAnswers:
    """`scores` is `[row, target]`, and `raters` `[row, target, rater]`. The rest are `[row]`."""

    answers: Answers
    targets: Sequence[str]
    scores: np.ndarray
    students: np.ndarray | None
    train_only: np.ndarray
    raters: np.ndarray

    @classmethod
    def read(
        cls,
        answers: Answers,
        scores: Any,
        targets: Sequence[str],
        scale_of: Sequence[ScaleOf],
        students: Any = None,
        train_only: Any = None,
        raters: Any = None,
    ) -> "MarkedAnswers":
        values = score_values(scores, answers.questions, targets, scale_of)
        mask = np.zeros(len(answers), bool) if train_only is None else np.asarray(train_only)
        if mask.shape != (len(answers),) or mask.dtype != bool:
            raise InputError("`train_only` must be a list with True or False for each answer.")
        # A row that only a further rater scored can teach, but tells nothing about the target.
        only_trains = mask | np.isnan(values).all(axis=1)
        further = read_raters(raters, answers.questions, targets, scale_of)
        students = None if students is None else read_strings("students", students, len(answers))
        return cls(answers, targets, values, students, only_trains, further)

    def take(self, rows: np.ndarray) -> "MarkedAnswers":
        students = None if self.students is None else self.students[rows]
        answers = self.answers.take(rows)
        scores, raters = self.scores[rows], self.raters[rows]
        return MarkedAnswers(answers, self.targets, scores, students, self.train_only[rows], raters)

    @cached_property
    def records(self) -> Records:
        texts, questions, students = self._identities
        return Records(find_originals(texts, questions, self.scores, students), self.train_only)

    def trained_rows(self, learnt: np.ndarray) -> TrainedRows:
        """`learnt` marks the rows that were trained or validated on."""
        return TrainedRows.of(*self._identities, learnt, self.records.is_original)

    def independent(self, trained: TrainedRows | None, seed: int) -> np.ndarray:
        """The numbers of the rows that may calibrate a model: new ones, and each record once."""
        rows = self.records.one_of_each(np.arange(len(self.scores)), seed)
        if copies := len(self.scores) - len(rows):
            logger.warning("Left out %d rows that repeat another row's record.", copies)
        if trained is None:
            logger.warning(
                "This model is older, and does not know its training rows. Make sure that the "
                "sample has none of them."
            )
            return rows
        known = trained.check(*self.take(rows)._identities)
        if known.all():
            raise InputError("The model was trained on every one of these rows. Give new ones.")
        if known.any():
            logger.warning("Left out %d rows that the model was trained on.", known.sum())
        return rows[~known]

    @cached_property
    def _identities(self) -> tuple[list[str], np.ndarray, list[str] | None]:
        """Without a question column, an answer's reference may be all that tells its question."""
        texts, questions = self.answers.without_markup().texts.tolist(), self.answers.questions
        if self.answers.references is not None:
            pairs = zip(questions.tolist(), self.answers.references, strict=True)
            questions = np.array([f"{name}\n{reference}" for name, reference in pairs], object)
        return texts, questions, None if self.students is None else self.students.tolist()
