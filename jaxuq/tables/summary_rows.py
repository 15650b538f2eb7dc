"""Rows of totals, means or possible points, told from students by their words and their figures.

A word alone proves little: a student may be called Max, or answer "the mean". So the rows above
are tallied, and a row is a summary when its figures or its gaps agree with its label.
"""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from jaxuq.tables.cells import MISSING, PLAIN_NUMBER, cell_text, readings
from jaxuq.tables.formats.opened_file import Row
from jaxuq.tables.summary_words import BARE_LABEL, LABEL, PHRASE, STATISTIC

_LONGEST_LABEL = 40
# Labels stand near the start of a row, so a wide table's other columns need no tally.
_LEADING_COLUMNS = 8
_LONGEST_RUN = 20
# A block of statistics, with any notes below it, is no longer than this.
_CLOSING_ROWS = 12
# In fewer rows, one may equal the sum or the mean of the others by chance.
_LEAST_OTHERS = 7


class Verdict(Enum):
    SUMMARY = auto()  # Its label and its figures say so.
    UNLABELLED = auto()  # Only its figures say so.
    DOUBTFUL = auto()  # It may be a student.


class _Position(Enum):
    MIDDLE = auto()
    CLOSING = auto()  # Among the last few rows.
    LAST = auto()  # Only notes follow it, if anything.


class _Figure(NamedTuple):
    value: float
    decimals: int


# A cell as this module sees it: a figure, words in lower case, or None where it is empty.
_Cell = _Figure | str | None
_Row = tuple[int, list[_Cell]]


@dataclass
class _Tally:
    """One column of the ordinary rows so far."""

    figures: int = 0
    words: int = 0
    gaps: int = 0
    total: float = 0.0
    largest: float = 0.0
    second_largest: float = 0.0
    finer_than_halves: int = 0
    labels: set[str] = field(default_factory=set)

    def add(self, cell: _Cell) -> None:
        if isinstance(cell, _Figure):
            self.figures += 1
            self.total += cell.value
            if (size := abs(cell.value)) > self.second_largest:
                self.second_largest, self.largest = sorted((size, self.largest))
            self.finer_than_halves += cell.value % 0.5 != 0
        elif cell is None:
            self.gaps += 1
        else:
            self.words += 1

    def without(self, figure: _Figure) -> "_Tally":
        return replace(
            self,
            figures=self.figures - 1,
            total=self.total - figure.value,
            largest=self.second_largest if abs(figure.value) == self.largest else self.largest,
            finer_than_halves=self.finer_than_halves - (figure.value % 0.5 != 0),
        )

    def sums_to(self, figure: _Figure) -> bool:
        return self.figures > 1 and _shows(figure, self.total)

    def averages(self, figure: _Figure) -> bool:
        return self.figures > 1 and _shows(figure, self.total / self.figures)

    def is_unlike(self, figure: _Figure) -> bool:
        """Far above every other figure, or finer than all of them."""
        finer = not self.finer_than_halves and figure.value % 0.5 != 0
        return self.figures > 1 and (abs(figure.value) > 2 * self.largest or finer)


class _Judge:
    """Sees a file's rows in order, and gathers the verdicts on those that are not ordinary."""

    def __init__(self, width: int, read: set[int]) -> None:
        self.verdicts: dict[int, Verdict] = {}
        self._read = read
        self._whole = [_Tally() for _ in range(width)]
        # The totals and counts at the last summary row, from which a subtotal starts.
        self._before = [(0.0, 0)] * width

    def judge_run(self, run: list[_Row], *, at_edge: bool) -> None:
        """Rows with labels that follow each other. At an edge, one summary gives away the rest."""
        found = [row for row in run if self._is_summary(row[1], at_edge)]
        places = {_label_place(cells) for _, cells in found}
        for line, cells in run:
            place = _label_place(cells)
            assert place is not None
            label = str(cells[place])
            alone = at_edge and _is_only_words(cells, place) and _has_figure(cells)
            bare = alone and label not in self._whole[place].labels and BARE_LABEL.fullmatch(label)
            if (line, cells) in found or (bare and place in places - self._read):
                self.verdicts[line] = Verdict.SUMMARY
                continue
            if bare:
                self.verdicts[line] = Verdict.DOUBTFUL
            self._whole[place].labels.add(label)
            self.add(cells)
        if found:
            self._before = [(tally.total, tally.figures) for tally in self._whole]

    def judge_unlabelled(self, line: int, cells: list[_Cell], position: _Position) -> None:
        """Compares a row with those above it."""
        is_last = position is _Position.LAST
        has_gap = None in cells and self._has_gap(cells)
        if position is _Position.MIDDLE and not has_gap:
            return
        pairs = [(t, f) for t, f in self._figures(cells) if t.figures > 2]
        sums = all(t.sums_to(f) for t, f in pairs)
        large = any(t.is_unlike(f) or (f.decimals > 1 and is_last) for t, f in pairs if f.value)
        means = is_last and all(t.averages(f) for t, f in pairs)
        fine = any(t.is_unlike(f) or (f.decimals > 1 and has_gap) for t, f in pairs)
        if (is_last or has_gap) and ((sums and large) or (means and fine)):
            self.verdicts[line] = Verdict.UNLABELLED
        elif _sums_up(pairs):
            self.verdicts[line] = Verdict.DOUBTFUL

    def judge_first(self, line: int, cells: list[_Cell]) -> None:
        """Compares a first row that has no label with all the others."""
        pairs = [(tally.without(figure), figure) for tally, figure in self._figures(cells)]
        has_full_marks = bool(pairs) and all(f.value >= t.largest > 0 for t, f in pairs)
        if _sums_up(pairs):
            self.verdicts[line] = Verdict.UNLABELLED
        elif has_full_marks and self._has_gap(cells) and _is_only_words(cells, place=-1):
            self.verdicts.setdefault(line, Verdict.DOUBTFUL)

    def judge_closing(self, rows: list[_Row]) -> None:
        """One summary among the last rows gives away the statistics around it."""
        places = [_label_place(c) for line, c in rows if self.verdicts.get(line) is Verdict.SUMMARY]
        if not places or (place := places[-1]) is None or place in self._read:
            return
        names = {line: str(cells[place]) for line, cells in rows}
        for are_statistics, block in groupby(names, lambda n: bool(STATISTIC.fullmatch(names[n]))):
            lines = list(block)
            if are_statistics and Verdict.SUMMARY in map(self.verdicts.get, lines):
                self.verdicts |= dict.fromkeys(lines, Verdict.SUMMARY)
        for line, cells in reversed(rows):
            if self.verdicts.get(line) is Verdict.SUMMARY:
                break
            if _has_figure(cells) and _is_only_words(cells, place):
                self.verdicts[line] = Verdict.DOUBTFUL

    def add(self, cells: list[_Cell]) -> None:
        for tally, cell in zip(self._whole, cells, strict=True):
            tally.add(cell)

    def _is_summary(self, cells: list[_Cell], at_edge: bool) -> bool:
        place = _label_place(cells)
        assert place is not None
        label, column = str(cells[place]), self._whole[place]
        figures = self._figures(cells)
        unlike = any(tally.is_unlike(figure) for tally, figure in figures)
        adds_up = bool(figures) and self._adds_up(cells)
        if unlike and adds_up:
            return True
        if not _is_only_words(cells, place) or (label in column.labels):
            return False
        if PHRASE.search(label) and (at_edge or place not in self._read):
            return True
        if column.figures > 1 and not column.words and place not in self._read:
            return True  # A word where every other row has a number, such as an id.
        if not (at_edge and _has_figure(cells)):
            return False
        return self._has_gap(cells) or (place not in self._read and (unlike or adds_up))

    def _adds_up(self, cells: list[_Cell]) -> bool:
        """Whether the figures are sums or means of all rows, or of those since the last summary."""
        for place in self._figure_places(cells):
            whole, (total, count), figure = self._whole[place], self._before[place], cells[place]
            assert isinstance(figure, _Figure)
            block = _Tally(figures=whole.figures - count, total=whole.total - total)
            if not any(t.sums_to(figure) or t.averages(figure) for t in (whole, block)):
                return False
        return True

    def _figure_places(self, cells: list[_Cell]) -> list[int]:
        """The columns that are read come first, since an id or a count may stand beside them."""
        places = [place for place, cell in enumerate(cells) if isinstance(cell, _Figure)]
        return [place for place in places if place in self._read] or places

    def _figures(self, cells: list[Any]) -> list[tuple[_Tally, _Figure]]:
        return [(self._whole[place], cells[place]) for place in self._figure_places(cells)]

    def _has_gap(self, cells: list[_Cell]) -> bool:
        """Whether the row lacks something that nine in ten of the others have."""
        pairs = zip(self._whole, cells, strict=True)
        return any(cell is None and t.figures + t.words > 9 * t.gaps for t, cell in pairs)


def find_summary_rows(rows: Iterable[Row], width: int, read: Sequence[int]) -> dict[int, Verdict]:
    """The verdicts by row number. `read` has the positions of the columns that a command reads."""
    watched = sorted({*range(min(width, _LEADING_COLUMNS)), *read})
    judge = _Judge(len(watched), {watched.index(position) for position in read})
    understood = ((line, [_understood(raw[column]) for column in watched]) for line, raw in rows)
    first: _Row | None = None
    opening: list[_Row] | None = None
    run: list[_Row] = []
    closing: list[_Row] = []
    for row, position in _with_positions(understood):
        first = first or row
        if position is not _Position.MIDDLE:
            closing.append(row)
        is_labelled = _label_place(row[1]) is not None
        if is_labelled:
            run.append(row)
        if not is_labelled or len(run) == _LONGEST_RUN:
            if opening is None:
                opening = run  # Judged at the end, when there are rows to compare it with.
            elif run:
                only_notes_follow = position is _Position.LAST and not _has_figure(row[1])
                judge.judge_run(run, at_edge=only_notes_follow and _has_figure(run[-1][1]))
            run = []
        if not is_labelled:
            judge.judge_unlabelled(*row, position)
            judge.add(row[1])
    judge.judge_run(run, at_edge=True)
    judge.judge_run(opening or [], at_edge=True)
    if first and _label_place(first[1]) is None:
        judge.judge_first(*first)
    judge.judge_closing(closing)
    return dict(sorted(judge.verdicts.items()))


def _with_positions(rows: Iterable[_Row]) -> Iterator[tuple[_Row, _Position]]:
    ahead: deque[_Row] = deque()
    for row in rows:
        ahead.append(row)
        if len(ahead) > _CLOSING_ROWS:
            yield ahead.popleft(), _Position.MIDDLE
    while ahead:
        row = ahead.popleft()
        figures_follow = any(_has_figure(cells) for _, cells in ahead)
        yield row, _Position.CLOSING if figures_follow else _Position.LAST


def _sums_up(pairs: list[tuple[_Tally, _Figure]]) -> bool:
    """Whether a row's figures stand out, and are the sums or the means of many other rows."""
    if not any(t.figures >= _LEAST_OTHERS and t.is_unlike(f) for t, f in pairs):
        return False
    return all(t.sums_to(f) for t, f in pairs) or all(t.averages(f) for t, f in pairs)


def _understood(cell: Any) -> _Cell:
    text = cell_text(cell).strip()
    return _short_cell(text) if len(text) <= _LONGEST_LABEL else "…"


@lru_cache(maxsize=256)
def _short_cell(text: str) -> _Cell:
    if plain := PLAIN_NUMBER.fullmatch(text):
        value = float(text)
        return _Figure(value, len(plain[1] or "") if value % 1 else 0)
    text = text.lower()
    # A formula with no saved result, and Canvas's note on computed columns, say nothing.
    if text in MISSING or text.startswith("=") or text == "(read only)":
        return None
    number = text.partition(" /")[0]  # "1.40 / 3"
    found = readings(number)
    if not found or not math.isfinite(value := min(found.values())):
        return text
    return _Figure(value, len(re.split("[.,]", number)[-1]) if value % 1 else 0)


@lru_cache(maxsize=256)
def _is_label(text: str) -> bool:
    return bool(LABEL.search(text))


def _label_place(cells: list[_Cell]) -> int | None:
    for place, cell in enumerate(cells):
        if isinstance(cell, str) and _is_label(cell):
            return place
    return None


def _is_only_words(cells: list[_Cell], place: int) -> bool:
    return not any(isinstance(cell, str) for other, cell in enumerate(cells) if other != place)


def _has_figure(cells: list[_Cell]) -> bool:
    return any(isinstance(cell, _Figure) for cell in cells)


def _shows(figure: _Figure, value: float) -> bool:
    """Whether the figure is `value`, rounded to as many decimals as it has."""
    rounding = 0.5 * 10.0**-figure.decimals if figure.decimals else 0.0
    return abs(figure.value - value) <= rounding + 1e-9 * abs(value)
