"""The questions that share one ensemble, and scoring their answers."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import jax
import numpy as np

from jaxuq.core.prediction import (
    EMPTY,
    UNLIKE_TRAINING,
    Prediction,
    concatenate_rows,
    stack_targets,
)
from jaxuq.estimators.answers import Answers
from jaxuq.estimators.reuse import Reuse
from jaxuq.methods.scoring.grid import Grid
from jaxuq.methods.scoring.novelty import novelty, similar_rows
from jaxuq.methods.scoring.readout import Method, Readout, State
from jaxuq.training.members import Members, Readings, read_answers
from jaxuq.training.reader import Encoded, Reader


@dataclass(frozen=True, eq=False)
class Group:
    """One ensemble, with what its method and the check for unusual answers have fitted.

    Attributes:
        fitted: The method's arrays, for each target.
    """

    questions: list[str]
    grid: Grid
    members: Members
    fitted: list[State]
    familiar: State


@dataclass(frozen=True, eq=False)
class Scoring:
    """A group at work on some encoded answers."""

    group: Group
    method: Method
    reader: Reader
    answers: Answers
    encoded: Encoded
    dropout_samples: int
    reuse: Reuse

    @cached_property
    def _novelty(self) -> np.ndarray:
        return novelty(self.group.familiar, self.encoded.windows, self.reader.tokenizer)

    def readouts(self, rows: np.ndarray, scores: np.ndarray | None = None) -> list[list[Readout]]:
        """`[target][question]`. With `scores`, each holds only the rows that have one."""
        members = self.group.members

        @cache
        def read(sampled: bool) -> Readings:
            key = (members, self.encoded, rows.tobytes(), sampled and self.dropout_samples)
            return self.reuse.once(key, lambda: self._read(rows, sampled))

        questions, texts = self.answers.questions[rows], self.answers.texts[rows]
        similar = similar_rows(self.group.familiar, self._novelty[rows])
        readouts: list[list[Readout]] = []
        for target, placements in enumerate(self.group.grid.placements):
            human = np.zeros(len(rows)) if scores is None else scores[rows, target]
            readouts.append([])
            for question, placement in zip(self.group.questions, placements, strict=True):
                if (own := np.flatnonzero((questions == question) & ~np.isnan(human))).size:
                    levels, own_texts = placement.scale.index(human[own]), texts[own].tolist()
                    readouts[-1].append(
                        Readout(read, own, target, placement, own_texts, levels, similar[own])
                    )
        return readouts

    def predict(self, rows: np.ndarray) -> Prediction:
        """`[row, target]`, with the reasons that force a review."""
        per_target = []
        for state, readouts in zip(self.group.fitted, self.readouts(rows), strict=True):
            parts = [self.method.predict(state, readout) for readout in readouts]
            per_target.append(in_row_order(parts, [readout.rows for readout in readouts]))
        unusual = self._novelty[rows]
        empty = [not any(map(str.isalnum, text)) for text in self.answers.texts[rows]]
        forced = np.where(empty, EMPTY, np.where(unusual > 1, UNLIKE_TRAINING, ""))
        return replace(stack_targets(per_target), novelty=unusual, forced=forced)

    def _read(self, rows: np.ndarray, sampled: bool) -> Readings:
        members = self.group.members
        weights = jax.device_put(members.load())
        passes = [
            read_answers(self.reader, weights, members.words, self.encoded, rows, sample=sample)
            for sample in (range(self.dropout_samples) if sampled else [None])
        ]
        return Readings(np.concatenate([one.outputs for one in passes]), passes[0].vectors)


def in_row_order(parts: list[Prediction], rows: list[np.ndarray]) -> Prediction:
    """Join predictions of the given row numbers, which together cover all rows."""
    return concatenate_rows(parts).rows(np.argsort(np.concatenate(rows)))


def unscored(like: Prediction, rows: int, reason: str) -> Prediction:
    """Rows of NaN with the fields of `like`."""
    arrays = {name: np.full((rows, *a.shape[1:]), np.nan) for name, a in like.arrays().items()}
    return Prediction(**arrays | {"forced": np.full(rows, reason)})
