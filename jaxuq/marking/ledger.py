"""Every mark that has come back, with the file that it came in. Entries are only added."""

import math
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from jaxuq.marking.folder import Folder
from jaxuq.scoring.review.filled_queue import FilledQueue
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Mark, standing


class Ledger:
    """A changed mark in the same file is a correction. From another file, it is a conflict."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._marks: dict[int, list[tuple[str, Mark]]] = defaultdict(list)  # by row
        self._notes: set[tuple[int, str, str]] = set()
        for entry in folder.entries("marks"):
            for row, score, settles in entry["marks"]:
                self._marks[row].append((entry["file"], Mark(score, frozenset(settles))))
            self._notes |= set(map(tuple, entry["notes"]))

    def add(self, path: Path, queue: FilledQueue, *, corrects: bool) -> int:
        """Record what is new in a queue. Returns how many earlier marks it corrects.

        With `corrects`, its marks overrule those of other files too.
        """
        file, run = self._name(path), self._folder.exam.run
        # An answer that stands twice in one file may have two marks there.
        filled: dict[int, set[Mark]] = defaultdict(set)
        for key, score in zip(queue.keys, queue.scores[:, 0].tolist(), strict=True):
            if not math.isnan(score) and (scale := run.scale(key.row, 0)):
                filled[key.row].add(Mark(float(scale.snap(score)), key.settles))
        new, corrected = [], 0
        for row, marks in filled.items():
            for mark in marks:
                if (entered := self._entered(file, row, mark, marks, corrects)) is not None:
                    corrected += entered != mark
                    new.append((row, entered))
        notes = sorted(set(queue.notes) - self._notes)
        if new or notes:
            entry = {"file": file, "time": datetime.now(UTC).isoformat(timespec="seconds")}
            lines = [(row, mark.score, sorted(mark.settles)) for row, mark in new]
            self._folder.add("marks", entry | {"marks": lines, "notes": notes})
            self._notes.update(notes)
            for row, mark in new:
                self._marks[row].append((file, mark))
        return corrected

    def filled(self, marking: Marking) -> Marking:
        """`marking`, with every mark and note added."""
        for row, given in self._marks.items():
            for _, mark in given:
                marking.add_mark(row, 0, mark)
        for note in self._notes:
            marking.add_note(*note)
        return marking

    def _entered(
        self, file: str, row: int, mark: Mark, beside: set[Mark], corrects: bool
    ) -> Mark | None:
        """The entry for a mark in a file, or None if the file has given it already."""
        given = self._marks[row]
        own = [old for source, old in given if source == file]
        if corrects:
            current = standing(old for _, old in given)
            if {old.score for old in current} - {mark.score}:
                return mark._replace(settles=mark.settles | {old.name for _, old in given})
        if own and (own[-1].score == mark.score or (len(beside) > 1 and mark in own)):
            return None
        # Where someone else gave the same mark, that one stands, and the two now conflict.
        if not own or any(old == own[-1] and source != file for source, old in given):
            return mark
        return mark._replace(settles=mark.settles | {own[-1].name})

    def _name(self, path: Path) -> str:
        """Relative where it can be, so that the folder may move."""
        path, folder = path.resolve(), self._folder.path.resolve()
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
