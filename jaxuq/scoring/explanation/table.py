"""Explanations as columns beside the answers."""

from collections.abc import Sequence
from typing import Any

from jaxuq.scoring.explanation.explaining import SIMILAR_ANSWERS
from jaxuq.scoring.explanation.files import ExplainedTable, MarkedTable
from jaxuq.scoring.explanation.record import Explanation, WordEffect
from jaxuq.scoring.explanation.wording import coverage_note, effect_text, level_text, review_note
from jaxuq.tables.scale_book import ScaleBook
from jaxuq.tables.tables import Table

_NOTE = "explanation_note"
_OF_PREDICT = ("pred", "mean")


def added_names(table: Table, targets: list[str], scales: ScaleBook, *, similar: bool) -> list[str]:
    """Known before the work, so that a clash is found early. `predict`'s own columns are kept."""
    names = []
    for index, target in enumerate(targets):
        own = [f"{target}_{suffix}" for suffix in _OF_PREDICT]
        names += [name for name in own if not (table.find("review_risk") and table.find(name))]
        written = (
            level for row in scales.values() for level in row[index].written(row[index].levels)
        )
        # Numbers in order, and then words in the order of their scales.
        levels = sorted(
            written, key=lambda level: float("inf") if isinstance(level, str) else level
        )
        names += dict.fromkeys(f"{target}_prob_{level_text(level)}" for level in levels)
        names += [f"{target}_raised_by", f"{target}_lowered_by"]
    names.append(_NOTE)
    for number in range(1, SIMILAR_ANSWERS + 1) if similar else ():
        parts = ("text", *(f"{target}_mark" for target in targets), "similarity", "line")
        names += [f"similar_{number}_{part}" for part in parts]
    return names


def with_explanations(explained: ExplainedTable, names: Sequence[str]) -> Table:
    """`names` replace any columns that the table has of them."""
    rows = [
        _cells(explanation, history, explained.marked)
        for explanation, history in zip(explained.explanations, explained.history, strict=True)
    ]
    columns = {name: [cells.get(name) for cells in rows] for name in names}
    for name, cells in columns.items():
        # Where one question's scale has words and another's numbers, a column holds text.
        if any(isinstance(cell, str) for cell in cells):
            columns[name] = [None if cell is None else level_text(cell) for cell in cells]
    return explained.table.with_columns(columns, overwrite=True)


def _cells(
    explanation: Explanation, history: list[str], marked: MarkedTable | None
) -> dict[str, Any]:
    notes = [*history, review_note(explanation), coverage_note(explanation)]
    cells: dict[str, Any] = {_NOTE: " ".join(filter(None, notes))}
    for target, found in explanation.targets.items():
        cells |= {f"{target}_pred": found.score, f"{target}_mean": found.mean}
        cells |= {f"{target}_prob_{level_text(at)}": p for at, p in found.probabilities.items()}
        cells[f"{target}_raised_by"] = _word_list(found.raised_by)
        cells[f"{target}_lowered_by"] = _word_list(found.lowered_by)
    for number, similar in enumerate(explanation.similar, 1):
        assert marked is not None
        parts = {
            "text": similar.text,
            **{f"{target}_mark": score for target, score in similar.scores.items()},
            "similarity": round(similar.similarity, 3),
            "line": marked.table.lines[similar.rows[0]],
        }
        cells |= {f"similar_{number}_{part}": cell for part, cell in parts.items()}
    return cells


def _word_list(words: list[WordEffect]) -> str:
    return "; ".join(f"{word.word} ({effect_text(word.effect)})" for word in words)
