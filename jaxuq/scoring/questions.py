"""Which questions share an ensemble, and which of their rows train, validate and calibrate."""

from dataclasses import dataclass

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.answers import Answers
from jaxuq.tables.splits import Records, Split, deal_folds, split_records

LEAST_ROWS = 20


@dataclass(frozen=True, eq=False)
class GroupRows:
    """The questions that share one ensemble, and their rows.

    Attributes:
        split: Counted within `rows`. With folds it has no validation rows.
        folds: The training rows that each member in turn is kept from, counted so too.
    """

    questions: list[str]
    rows: np.ndarray
    split: Split
    folds: list[np.ndarray]

    @property
    def training_rows(self) -> np.ndarray:
        """Counted in the whole table."""
        return self.rows[self.split.train]


def divide_rows(
    answers: Answers,
    scores: np.ndarray,
    targets: list[str],
    records: Records,
    *,
    rows_per_ensemble: int,
    calibration: float,
    validation: float,
    folds: int,
    members: int,
    seed: int,
) -> list[GroupRows]:
    """With `folds`, the share for `validation` is not held out."""
    groups = []
    for questions in group_questions(answers.questions, rows_per_ensemble):
        rows = np.flatnonzero(np.isin(answers.questions, questions))
        split = split_records(
            answers.questions[rows],
            records.take(rows),
            calibration=calibration,
            validation=0.0 if folds else validation,
            seed=seed,
        )
        strata = [*scores[rows].T, answers.questions[rows]]
        held = deal_folds(split.train, strata, records.take(rows), folds, seed) if folds else []
        groups.append(GroupRows(questions, rows, split, held[:members]))
        _check_enough_scores(groups[-1], scores, targets)
    return groups


def group_questions(questions: np.ndarray, rows_per_ensemble: int) -> list[list[str]]:
    """A question with enough rows stands alone, and the small ones share one ensemble."""
    names, counts = np.unique(questions, return_counts=True)
    small = counts < rows_per_ensemble
    if 0 < counts[small].sum() < LEAST_ROWS and not small.all():
        small[np.argmin(np.where(small, np.inf, counts))] = True
    groups = [[name] for name in names[~small].tolist()]
    if small.any():
        groups.append(names[small].tolist())
    return groups


def _check_enough_scores(group: GroupRows, scores: np.ndarray, targets: list[str]) -> None:
    named = len(group.questions) == 1 and group.questions[0]
    where = f" in question {group.questions[0]}" if named else ""
    train, validation, _ = group.split
    parts = [np.setdiff1d(train, fold) for fold in group.folds]
    parts += [train, np.concatenate([validation, *group.folds])]
    for target, column in zip(targets, scores[group.rows].T, strict=True):
        if any(np.isnan(column[part]).all() for part in parts):
            raise InputError(
                f"{target!r} has too few scores{where} ({np.isfinite(column).sum()}) to train on "
                "some and validate on others."
            )
