"""The answers to which raters gave different scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxuq.report.marked_file import MarkedFile
from jaxuq.tables.tables import Table


class Dispute(NamedTuple):
    """One row's scores for one target.

    Attributes:
        row: The position in the table.
        scores: By rater, as numbers or as the scale's words. None where a rater gave none.
        gap: The steps of the scale from the lowest score to the highest.
    """

    row: int
    target: str
    question: str | None
    scores: dict[str, Any]
    gap: int


def find_disputes(marked: MarkedFile) -> list[Dispute]:
    """The widest first, by the share of its scale that the gap spans."""
    found = []
    for item in marked.items:
        if item.raters is None or item.scale is None:
            continue
        ratings, scale = item.ratings, item.scale
        levels = np.ma.array(scale.index(ratings), mask=np.isnan(ratings))
        gaps = (levels.max(axis=1) - levels.min(axis=1)).filled(0)
        for at in np.flatnonzero(gaps):
            scores = dict(zip(item.rater_names, scale.written(ratings[at]), strict=True))
            dispute = Dispute(int(item.rows[at]), item.target, item.question, scores, int(gaps[at]))
            found.append((-dispute.gap / (scale.count - 1), dispute.row, dispute))
    return [dispute for *_, dispute in sorted(found, key=lambda entry: entry[:2])]


def disputed_table(marked: MarkedFile, disputes: Sequence[Dispute], *, overwrite: bool) -> Table:
    """Each disputed row once and whole, with where it stood and each target's gap."""
    rows = list(dict.fromkeys(dispute.row for dispute in disputes))
    table = marked.table.take(np.array(rows, int))
    gaps = {(dispute.row, dispute.target): dispute.gap for dispute in disputes}
    added: dict[str, Any] = {"disputed_line": table.lines}
    for target in dict.fromkeys(item.target for item in marked.items):
        added[f"{target}_gap"] = [gaps.get((row, target)) for row in rows]
    return table.with_columns(added, overwrite=overwrite)


def plain_dispute(dispute: Dispute, table: Table) -> dict[str, Any]:
    fields = dispute._asdict()
    return {"line": table.lines[fields.pop("row")], **fields}
