"""What markers see: the columns of a queue, and the file that holds them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core import InputError, Scale, WordScale
from jaxuq.scoring.review.keys import KEY, Key
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.tables.markup import without_markup
from jaxuq.tables.scores import written_scores
from jaxuq.tables.tables import Table
from jaxuq.tables.writing import write_table

_WRAPPED_IN_HTML = re.compile(r"\s*<(p|div)\b")


def exported_names(run: Predictions) -> list[str]:
    """Every column that a queue may have. Any other was added by a marker."""
    return [*run.shown, *_added_names(run)]


def queue_columns(
    run: Predictions, keys: Sequence[Key], scores: np.ndarray, beside: dict[str, Any]
) -> dict[str, list[Any]]:
    """The columns for these keys' rows.

    Args:
        scores: `[line, item]`: what the score cells hold already, or NaN.
        beside: Further columns by the end of their name, such as "pred", with one for each item.
    """
    if clashes := set(run.shown) & set(_added_names(run)):
        raise InputError(f"A queue has a column {min(clashes)!r} of its own. Rename yours.")
    rows = [key.row for key in keys]
    table, questions = run.table.take(rows), run.questions[rows]
    columns: dict[str, list[Any]] = {KEY: list(map(str, keys))}
    columns |= {name: table.texts(name) for name in run.shown}
    # The answer itself stays as typed, since a student may have meant the tags.
    if any(_WRAPPED_IN_HTML.match(run.texts[row]) for row in rows):
        columns[_plain_name(run)] = [without_markup(run.texts[row]) for row in rows]
    for item, target in enumerate(run.targets):
        scales = [run.scale(row, item) for row in rows]
        columns[target] = list(written_scores(scores[:, item], questions, run.scales[item]))
        columns[f"{target}_scale"] = [scale.described if scale else "" for scale in scales]
        columns |= {f"{target}_{end}": list(by_item[item]) for end, by_item in beside.items()}
    return columns


def write_queue(
    path: Path,
    run: Predictions,
    keys: Sequence[Key],
    columns: dict[str, list[Any]],
    *,
    overwrite: bool,
) -> None:
    """In a workbook, each score cell accepts only the levels of its row's scale."""
    choices = {}
    for item, target in enumerate(run.targets):
        scales = [run.scale(key.row, item) for key in keys]
        levels = {scale: _levels(scale) for scale in set(scales) if scale}
        choices[target] = [levels[scale] if scale else () for scale in scales]
    table = Table.from_columns(columns)
    write_table(path, table, overwrite=overwrite, spreadsheet_safe=True, choices=choices)


def _levels(scale: Scale) -> tuple[Any, ...]:
    if isinstance(scale, WordScale):
        return scale.words
    # A marker types 0.33 for a third.
    short = scale.levels.round(2)
    is_endless = (scale.levels.round(6) != scale.levels).any()
    levels = short if is_endless and (scale.snap(short) == scale.levels).all() else scale.levels
    return tuple(int(level) if level.is_integer() else level for level in levels.tolist())


def _plain_name(run: Predictions) -> str:
    return f"{run.record.columns.text}_plain"


def _added_names(run: Predictions) -> list[str]:
    ends = ("", "_scale", "_pred", "_marks")
    return [KEY, _plain_name(run), "review_reason", *(t + e for t in run.targets for e in ends)]
