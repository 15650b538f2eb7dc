"""Which rows of a numeric table may calibrate a model: new ones, and each record once."""

import logging

import numpy as np

from jaxuq.core import InputError
from jaxuq.tables.copies import find_pasted_rows
from jaxuq.tables.trained_rows import TrainedRows

logger = logging.getLogger(__name__)

# Enough to know the training table again, and few enough to keep a model small.
_REMEMBERED_ROWS = 500


def without_copies(values: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Of the rows `held` out, those that repeat neither another of them nor a training row."""
    if not len(held):
        return held
    originals = find_pasted_rows(values)
    unseen = held[~np.isin(originals[held], np.delete(originals, held))]
    kept = unseen[np.sort(np.unique(originals[unseen], return_index=True)[1])]
    if len(kept) < len(held):
        logger.warning(
            f"Rows of this table were pasted more than once, so only {len(kept):,} of the "
            f"{len(held):,} rows held out can calibrate. Remove the copies to use them all."
        )
    return kept


def remember_rows(values: np.ndarray, train: np.ndarray) -> TrainedRows:
    texts, questions = _as_answers(values)
    learnt = np.isin(np.arange(len(texts)), train)
    return TrainedRows.of(texts, questions, None, learnt, np.ones(len(texts), bool))


def warn_of_trained_rows(trained: TrainedRows | None, values: np.ndarray) -> None:
    """Only a warning, since a curve with few coefficients gains little on its own rows."""
    try:
        if trained is not None:
            trained.check(*_as_answers(values), None)
    except InputError:
        logger.warning(
            "The model was trained on these rows, and fits them better than new ones. Its ranges "
            "will be too narrow. Calibrate on a fresh sample."
        )


def _as_answers(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    texts = [row.tobytes().hex() for row in values[:_REMEMBERED_ROWS]]
    return texts, np.full(len(texts), "")
