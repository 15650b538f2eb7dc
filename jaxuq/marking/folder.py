"""The folder of one exam. Each record in it is written once, whole or not at all.

So a kill leaves an earlier state, from which the same marks lead to the same next round.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from jaxuq.core import InputError, atomic_file
from jaxuq.marking.exam import Exam, Request
from jaxuq.marking.rounds import Round
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Mark, standing
from jaxuq.scoring.review.queue_file import FilledQueue
from jaxuq.tables.cells import cell_text
from jaxuq.tables.tables import Table

FORMAT_VERSION = 1
FINAL, REPORT, STUDENTS, MODEL = "final.csv", "report.html", "students.csv", "model"
_RECORDS = "records"


@dataclass(frozen=True, eq=False)
class Folder:
    """`records/` holds the exam, its vectors, and numbered files of rounds and of marks."""

    path: Path

    def create(self, exam: Exam, vectors: dict[str, np.ndarray]) -> None:
        table = exam.table
        stored = {
            "source": Path(table.source).name,
            "header": table.header,
            "cells": [list(map(cell_text, column)) for column in table.cells],
            "lines": table.lines,
            "place": table.place,
            "file_marks": sorted(table.file_marks),
            "semicolons": table.semicolons,
            "byte_order_mark": table.byte_order_mark,
        }
        content = {"format_version": FORMAT_VERSION, "request": asdict(exam.request)}
        self._write("exam.json", content | {"table": stored})
        np.savez(self.path / _RECORDS / "vectors.npz", allow_pickle=False, **vectors)

    @cached_property
    def exam(self) -> Exam:
        if not (self.path / _RECORDS / "exam.json").is_file():
            raise InputError(f"{self.path} is not a folder that `jaxuq mark start` made.")
        with self._reading("exam.json") as path:
            content = json.loads(path.read_bytes())
            if content["format_version"] <= FORMAT_VERSION:
                stored = content["table"]
                stored["file_marks"] = frozenset(stored["file_marks"])
                table = Table(**stored, types=["string"] * len(stored["header"]))
                return Exam(Request(**content["request"]), table)
        raise InputError(f"{self.path} was written by a newer jaxuq. Upgrade to go on.")

    def lock(self) -> FileLock:
        """The system lets go of it when its holder dies, so it is never stale."""
        return FileLock(self.path / _RECORDS / "lock")

    def vectors(self) -> dict[str, np.ndarray]:
        with self._reading("vectors.npz") as path, np.load(path) as stored:
            return dict(stored)

    def entries(self, kind: str) -> list[dict[str, Any]]:
        """The records of "marks" or of "round", oldest first."""
        return [self._read(f"{kind}-{n}.json") for n in range(1, self._count(kind) + 1)]

    def add(self, kind: str, entry: dict[str, Any]) -> None:
        self._write(f"{kind}-{self._count(kind) + 1}.json", entry)

    def rounds(self) -> tuple[list[Round], np.ndarray | None]:
        """With the machine's scores, if an audit has fixed them."""
        rounds, fixed = [], None
        for entry in self.entries("round"):
            entry |= {name: np.array(v) for name, v in entry.items() if isinstance(v, list)}
            fixed = entry.pop("fixed_scores")
            rounds.append(Round(**entry))
        return rounds, fixed

    def add_round(self, new: Round, fixed_scores: np.ndarray | None) -> None:
        self.add("round", asdict(new) | {"fixed_scores": fixed_scores})

    def results(self) -> dict[str, Any] | None:
        """What `note_results` was told, unless marks or rounds have been added since."""
        name = self._results_name
        return self._read(name) if (self.path / _RECORDS / name).exists() else None

    def note_results(self, **results: Any) -> None:
        self._write(self._results_name, results, overwrite=True)

    @property
    def _results_name(self) -> str:
        return f"results-{self._count('round')}-{self._count('marks')}.json"

    def _count(self, kind: str) -> int:
        """By the highest number, so that a missing record is noticed."""
        numbers = (p.stem.removeprefix(f"{kind}-") for p in self.path.glob(f"{_RECORDS}/{kind}-*"))
        return max(map(int, filter(str.isdecimal, numbers)), default=0)

    def _write(self, name: str, content: Any, overwrite: bool = False) -> None:
        with atomic_file(self.path / _RECORDS / name, overwrite=overwrite) as draft:
            draft.write_text(json.dumps(content, default=lambda array: array.tolist()))

    def _read(self, name: str) -> Any:
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.path / _RECORDS / name
        try:
            yield path
        except (FileNotFoundError, BadZipFile, EOFError, ValueError, KeyError, TypeError):
            raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None


class Ledger:
    """Every mark that has come back, with the file that it came in. Entries are only added.

    A changed mark in the same file is a correction. From another file, it is a conflict.
    """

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

    def marking(self, scores: np.ndarray | None = None) -> Marking:
        """The exam's, with every mark and note added."""
        marking = self._folder.exam.marking(scores)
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
