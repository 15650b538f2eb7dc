"""The file that markers fill in: writing its columns, and reading it when it comes back."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxuq.core import InputError, Scale, WordScale
from jaxuq.scoring.review.marks import Outcome, differing_text
from jaxuq.scoring.review.predictions import FORMAT_VERSION, KEY, Key, Predictions
from jaxuq.tables.cells import cell_text, readings
from jaxuq.tables.formats.workbook import MAX_CELL_CHARACTERS, MAX_LINES, shown_lines
from jaxuq.tables.header import name_key
from jaxuq.tables.markup import without_markup
from jaxuq.tables.scores import score_columns, written_scores
from jaxuq.tables.tables import Table, read_table
from jaxuq.tables.writing import write_table

_WRAPPED_IN_HTML = re.compile(r"\s*<(p|div)\b")
PART = re.compile(r" \(part \d+\)$")
# What a workbook may have to spell out, in seven characters.
_SPELLED_OUT = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_x")


def queue_columns(
    run: Predictions, keys: Sequence[Key], outcome: Outcome, *, show_scores: bool = False
) -> dict[str, list[Any]]:
    """The columns for these keys' rows, with the scores so far or else the marks that differ."""
    if clashes := set(run.shown) & set(_added_names(run)):
        raise InputError(f"A queue has a column {min(clashes)!r} of its own. Rename yours.")
    rows = [key.row for key in keys]
    table, questions = run.table.take(rows), run.questions[rows]
    columns: dict[str, list[Any]] = {KEY: list(map(str, keys))}
    columns |= {name: table.texts(name) for name in run.shown}
    # The answer itself stays as typed, since a student may have meant the tags.
    if any(_WRAPPED_IN_HTML.match(run.texts[row]) for row in rows):
        columns[_plain_name(run)] = [without_markup(run.texts[row]) for row in rows]
    has_conflicts = any(key.settles for key in keys)
    for item, target in enumerate(run.targets):
        scale_of, scales = run.scales[item], [run.scale(row, item) for row in rows]
        scores = np.full(len(rows), np.nan) if has_conflicts else outcome.human[rows, item]
        columns[target] = list(written_scores(scores, questions, scale_of))
        columns[f"{target}_scale"] = [scale.described if scale else "" for scale in scales]
        if has_conflicts:
            disputed = [outcome.disputed(row, item) for row in rows]
            columns[f"{target}_marks"] = list(map(differing_text, disputed, scales))
        if show_scores:
            machine = run.machine[rows, item]
            columns[f"{target}_pred"] = list(written_scores(machine, questions, scale_of))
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
    is_workbook = path.suffix.lower() == ".xlsx"
    table = Table.from_columns(_for_workbook(columns) if is_workbook else columns, run.table)
    write_table(path, table, overwrite=overwrite, keeps_marks=True, for_excel=True, choices=choices)


def numbered(path: Path, joint: str = "-") -> Iterator[Path]:
    """The names to try for a file that replaces none: a.csv, a-2.csv, a-3.csv and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}{joint}{number}") for number in count(2))


def _for_workbook(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """A text that one cell cannot show stands again in parts, in columns at the end."""
    fitted = {name: list(cells) for name, cells in columns.items()}
    for name, cells in columns.items():
        for line, cell in enumerate(cells):
            if not isinstance(cell, str):
                continue
            text = re.sub("\r\n?", "\n", cell)
            lines = shown_lines(text)
            parts = ["".join(lines[at : at + MAX_LINES]) for at in range(0, len(lines), MAX_LINES)]
            size = len(text.encode("utf-16-le")) // 2 + 6 * len(_SPELLED_OUT.findall(text))
            fitted[name][line] = text if size <= MAX_CELL_CHARACTERS else parts[0] + " […]"
            if len(parts) > 1:
                for number, part in enumerate(filter(str.strip, parts), 1):
                    fitted.setdefault(f"{name} (part {number})", [""] * len(cells))[line] = part
    return fitted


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
    ours = set(map(name_key, [*run.shown, *_added_names(run)]))  # Markers added any other.
    notes = [
        (key.row, name or "note", text)
        for name, cells in zip(queue.header, queue.cells, strict=True)
        if name_key(name) not in ours and not (PART.search(name) and queue.find(PART.sub("", name)))
        for key, text in zip(keys, map(cell_text, cells), strict=True)
        if text.strip()
    ]
    return FilledQueue(keys, scores, notes)


def _checked_key(run: Predictions, queue: Table, line: int, text: str) -> Key:
    key, source = Key.parse(text), run.table.source
    if key is None:
        raise queue.fault(line, KEY, "is not as it was exported. Restore it, or delete the line")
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
    plain = "".join(filter(str.isprintable, " ".join(text.strip().lstrip("'").split())))
    # Beyond 15 digits, a float could not tell two ids apart.
    numbers = readings(plain).values() if len(plain) <= 15 else ()
    return {plain.lower() if plain.lower() in ("true", "false") else plain, *numbers}
