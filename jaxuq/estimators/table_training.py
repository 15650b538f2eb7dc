"""Training a Scorer on a table's columns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.core.scale_book import parse_scales
from jaxuq.data.tables import Table
from jaxuq.estimators.answer_columns import text_inputs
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
    if len(table) and not any(text.strip() for text in inputs["texts"]):
        raise InputError(f"Every answer in {table.source} is empty. Check --text.")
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
