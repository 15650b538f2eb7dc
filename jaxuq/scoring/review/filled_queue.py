"""Reading a queue that comes back from a marker."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.review.keys import FORMAT_VERSION, KEY, Key
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Mark
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.scoring.review.queue_table import exported_names
from jaxuq.tables.cells import cell_text
from jaxuq.tables.header import name_key
from jaxuq.tables.numerals import readings
from jaxuq.tables.scores import score_columns
from jaxuq.tables.tables import Table, read_table


class FilledQueue(NamedTuple):
    """`scores` is `[line, item]`. A note is a row, a marker's own column, and a text."""

    keys: list[Key]
    scores: np.ndarray
    notes: list[tuple[int, str, str]]


def read_queue(
    run: Predictions, path: Path, *, encoding: str = "utf-8", sheet: str | None = None
) -> FilledQueue:
    """Refuses a queue that does not fit `run`."""
    queue = read_table(path, encoding=encoding, sheet=sheet, columns=[KEY, *run.targets])
    keys = [_checked_key(run, queue, line, text) for line, text in enumerate(queue.texts(KEY))]
    rows = np.array([key.row for key in keys], int)
    for name in filter(queue.find, run.shown):
        _check_alignment(queue, name, run.table.texts(name), rows)

    scores = score_columns(queue, run.targets, run.questions[rows], run.scales)
    ours = set(map(name_key, exported_names(run)))
    notes = [
        (key.row, name or "note", text)
        for name, cells in zip(queue.header, queue.cells, strict=True)
        if name_key(name) not in ours
        for key, text in zip(keys, map(cell_text, cells), strict=True)
        if text.strip()
    ]
    return FilledQueue(keys, scores, notes)


def take_in_queue(marking: Marking, path: Path, *, encoding: str, sheet: str | None) -> None:
    """Add a queue's marks, notes and audit to `marking`."""
    run = marking.run
    keys, scores, notes = read_queue(run, path, encoding=encoding, sheet=sheet)
    for line, item in np.argwhere(~np.isnan(scores)).tolist():
        marking.add_mark(keys[line].row, item, Mark(scores[line, item], keys[line].settles))
    for note in notes:
        marking.add_note(*note)

    marking.ignores_scores |= any(key.ignores_scores for key in keys)
    marking.audited[run.audit_order[: max((key.audit for key in keys), default=0)]] = True
    # The first release's keys do not give the audit's size. Their accepted rows are the audit.
    marking.audited[[key.row for key in keys if not (key.settles or run.review[key.row])]] = True


def _checked_key(run: Predictions, queue: Table, line: int, text: str) -> Key:
    key, source = Key.parse(text), run.table.source
    if key is None:
        raise queue.fault(line, KEY, "is not as it was exported")
    if key.version > FORMAT_VERSION:
        raise queue.fault(line, KEY, "is from a newer jaxuq. Upgrade to merge it")
    if key.run != run.record.run:
        raise InputError(
            f"The answer in {queue.where(line)} is from another run of `jaxuq predict` or "
            f"`jaxuq mark` than {source}. Give it back to the one that it came from."
        )
    if not 0 <= key.row < len(run.table) or run.key(key.row).check != key.check:
        raise InputError(
            f"The {KEY} in {queue.where(line)} matches no row of {source}. One of them was "
            "edited, or the predictions were sorted, after the export."
        )
    return key


def _check_alignment(queue: Table, name: str, exported: list[str], rows: np.ndarray) -> None:
    """Sorting only some columns puts keys beside other answers, and marks on other students.

    A spreadsheet rewrites cells such as 007 or 1/2, so only another row's cell counts as a sign.
    """
    known: set[str | float] | None = None
    for line, (row, text) in enumerate(zip(rows, queue.texts(name), strict=True)):
        # Question marks are what an older encoding leaves of letters that it lacks.
        if text == exported[row] or not text.strip(" ?"):
            continue
        known = known or {form for cell in set(exported) for form in _forms(cell)}
        if _forms(text) & known and not _forms(text) & _forms(exported[row]):
            raise queue.fault(
                line,
                name,
                f"does not belong to the {KEY} beside it. Some columns were sorted without the "
                "others, so the marks may stand beside the wrong students. Undo that sort, or "
                "export the queue again and copy the marks over",
            )


def _forms(text: str) -> set[str | float]:
    """What is left of a cell, however a spreadsheet saves it."""
    plain = " ".join(text.strip().removeprefix("'").split())
    # Beyond 15 digits, a float could not tell two ids apart.
    numbers = readings(plain).values() if len(plain) <= 15 else ()
    return {plain.lower() if plain.lower() in ("true", "false") else plain, *numbers}
