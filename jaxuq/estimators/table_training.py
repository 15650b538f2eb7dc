"""Training a Scorer on a table's columns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.core.scale_book import parse_scales
from jaxuq.data.tables import Table
from jaxuq.estimators.batch import text_inputs
from jaxuq.estimators.scorer import Scorer


def train_on_texts(
    table: Table,
    columns: Columns,
    arguments: Mapping[str, Any],
    settings: Mapping[str, Any],
    checkpoint: Path | None,
) -> Scorer:
    """`arguments` are the Scorer's, with None for a default and `--scale` options for `scale`."""
    scores = np.stack([table.numbers(name, allow_missing=True) for name in columns.targets], 1)
    inputs = text_inputs(table, columns)
    _refuse_rows_that_are_no_answers(table, inputs["texts"], scores)
    if columns.per is not None:
        unnamed = np.flatnonzero((table.labels(columns.per) == "") & ~np.isnan(scores).all(axis=1))
        if unnamed.size:
            raise InputError(f"In {table.where(unnamed[0])}, {columns.per!r} names no question.")
    given = {name: value for name, value in arguments.items() if value is not None}
    if "scale" in given:
        given["scale"] = parse_scales(list(map(str, np.atleast_1d(given["scale"]))))
    scorer = Scorer(**given, settings=settings)
    scorer.fit(**inputs, scores=scores, targets=columns.targets, checkpoint=checkpoint)
    scorer.columns_ = columns
    return scorer


def _refuse_rows_that_are_no_answers(table: Table, texts: list[str], scores: np.ndarray) -> None:
    """Empty answers are real, but not a whole column of them, nor one that stretches the scale."""
    if not texts or texts[-1].strip():
        return
    if not any(text.strip() for text in texts):
        raise InputError(f"Every answer in {table.source} is empty. Check --text.")
    above = np.nan_to_num(scores[:-1])
    if (np.isclose(scores[-1], above.sum(0)) & (scores[-1] > above.max(0))).any():
        raise InputError(
            f"The last row, {table.where(len(table) - 1)}, has no answer, and its score is the "
            "sum of those above it. Remove that row of totals."
        )
