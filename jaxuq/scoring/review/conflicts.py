"""The file in which someone decides between marks that differ. It is merged like any queue."""

from itertools import count
from pathlib import Path

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.review.keys import KEY, Key
from jaxuq.scoring.review.marking import Marking, Outcome
from jaxuq.scoring.review.marks import score_text
from jaxuq.scoring.review.queue_table import queue_columns, write_queue
from jaxuq.tables.added_columns import CONFLICT
from jaxuq.tables.tables import read_table


def write_conflicts(marking: Marking, outcome: Outcome, final: Path) -> tuple[Path, int]:
    """Write the conflicts beside the final table. Returns the file and its number of lines."""
    run, differs = marking.run, outcome.source == CONFLICT
    keys: list[Key] = []
    asked: set[tuple[int, frozenset[str]]] = set()
    # Rows that only share another's marks come last, and are settled with it.
    rows = np.flatnonzero(differs.any(axis=1)).tolist()
    for row in sorted(rows, key=lambda row: not _has_own_marks(marking, row, differs[row])):
        items = np.flatnonzero(differs[row])
        names = frozenset(mark.name for item in items for mark in outcome.standing[item][row])
        if _has_own_marks(marking, row, differs[row]) or (run.answer[row], names) not in asked:
            asked.add((run.answer[row], names))
            keys.append(run.key(row)._replace(settles=names, ignores_scores=marking.ignores_scores))

    def choices(row: int, item: int) -> str:
        scores = sorted({mark.score for mark in outcome.standing[item][row]})
        texts = [score_text(score, run.scale(row, item)) for score in scores]
        return " or ".join(texts) if differs[row, item] else ""

    given = [[choices(key.row, item) for key in keys] for item in range(len(run.targets))]
    empty = np.full((len(keys), len(run.targets)), np.nan)
    columns = queue_columns(run, keys, empty, {"marks": given})
    columns |= {
        name: [notes[k.row] for k in keys] for name, notes in marking.note_columns().items()
    }
    path = _free_path(final, columns, run.targets)
    write_queue(path, run, keys, columns, overwrite=True)
    return path, len(keys)


def _has_own_marks(marking: Marking, row: int, items: np.ndarray) -> bool:
    return any(marking.given[item].get(row) for item in np.flatnonzero(items))


def _free_path(final: Path, columns: dict[str, list], targets: list[str]) -> Path:
    """Nobody named this file, so it replaces only an earlier one in which nobody has decided."""
    suffix = final.suffix if final.suffix.lower() in (".xlsx", ".tsv") else ".csv"
    endings = (f"-{number}" if number > 1 else "" for number in count(1))
    paths = (final.with_name(f"{final.stem}-conflicts{ending}{suffix}") for ending in endings)
    return next(p for p in paths if not p.exists() or _is_untouched(p, list(columns), targets))


def _is_untouched(path: Path, names: list[str], targets: list[str]) -> bool:
    try:
        table = read_table(path, columns=[KEY, *targets], every_row=True)
        keys = [Key.parse(text) for text in table.texts(KEY)]
        filled = any(text.strip() for target in targets for text in table.texts(target))
    except InputError:
        return False
    return not filled and set(table.header) <= set(names) and all(k and k.settles for k in keys)
