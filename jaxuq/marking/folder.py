"""The folder of one exam. Each record in it is written once, whole or not at all.

So a kill leaves an earlier state, from which the same marks lead to the same next round.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from jaxuq.core import InputError, atomic_file
from jaxuq.marking.exam import Exam, Request
from jaxuq.marking.rounds import AUDIT, PASSES, REST, TEACH, Round
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.marks import Mark, standing
from jaxuq.scoring.review.queue_file import FilledQueue
from jaxuq.scoring.review.stored import has_type
from jaxuq.tables.cells import cell_text
from jaxuq.tables.formats.opened_file import FORMATS
from jaxuq.tables.questions import Question
from jaxuq.tables.tables import Table

FORMAT_VERSION = 1
FINAL, REPORT, STUDENTS, MODEL = "final.csv", "report.html", "students.csv", "model"
_RECORDS = "records"
# Also "Copy of round-1", but not the hidden files that a spreadsheet keeps beside an open one.
_QUEUE_NAME = re.compile(r"round-|[^.~].*round-\d", re.IGNORECASE)
_TABLE: dict[str, Any] = {"source": str, "place": str, "semicolons": bool, "lines": list[int]}
_TABLE |= {"header": list[str], "cells": list[list[str]], "file_marks": list[str]}
_ROUND: dict[str, Any] = {"asked": list[int], "scores": list[int], "likely_later": int | None}
_ROUND |= dict.fromkeys(["risks", "stakes", "pools"], list[float])
_ROUND |= {"fixed_scores": list[int] | None}
# A mark is a row, a score, and the names of the marks that it settles. No score withdraws it.
_MARKS = {"file": str, "marks": list[tuple[int, float | None, list[str]]]}
_MARKS |= {"notes": list[tuple[int, str, str]]}
_RESULTS = {"done": bool, "has_model": bool, "has_students": bool, "students_in_doubt": int | None}


@dataclass(frozen=True, eq=False)
class Folder:
    """`records/` holds the exam, its vectors, and numbered files of rounds and of marks."""

    path: Path

    def create(self, exam: Exam, vectors: dict[str, np.ndarray]) -> None:
        table = exam.table
        stored = {name: getattr(table, name) for name in _TABLE} | {
            "source": Path(table.source).name,
            "cells": [list(map(cell_text, column)) for column in table.cells],
            "file_marks": sorted(table.file_marks),
            "byte_order_mark": table.byte_order_mark,
        }
        content = {"format_version": FORMAT_VERSION, "request": asdict(exam.request)}
        self._write("exam.json", content | {"table": stored})
        np.savez(self.path / _RECORDS / "vectors.npz", allow_pickle=False, **vectors)

    @cached_property
    def exam(self) -> Exam:
        if not (self.path / _RECORDS / "exam.json").is_file():
            raise InputError(f"{self.path} is not a folder that `jaxuq mark start` made.")
        with self._record("exam.json", {"format_version": int}) as content:
            if content["format_version"] <= FORMAT_VERSION:
                # Earlier releases did not record these two. No other default may fill a gap.
                asked = {"attempt": None, "questions": []} | content["request"]
                asked["questions"] = [Question(**one) for one in asked["questions"]]
                stored, request = content["table"], Request(**asked)
                _require(has_type(stored, _TABLE) and has_type(request, Request))
                _require(vars(request) == asked)
                stored["file_marks"] = frozenset(stored["file_marks"])
                table = Table(**stored, types=["string"] * len(stored["header"]))
                _require(list(map(len, table.cells)) == [len(table)] * len(table.header))
                exam = Exam(request, table)
                _require(all(map(table.find, request.named)))
                exam.marking()  # Reads the scales and the table's own scores.
                return exam
        raise InputError(f"{self.path} was written by a newer jaxuq. Upgrade to go on.")

    def workbooks(self) -> list[Path]:
        return sorted(self.path.glob("round-*.xlsx"))

    def queues(self) -> list[Path]:
        """In any format, and of earlier rounds too, where a marker may have corrected something."""
        paths = sorted(path for path in self.path.iterdir() if _QUEUE_NAME.match(path.name))
        for path in paths:
            if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
                raise InputError(f"{path} cannot be read. Put a .xlsx or .csv copy in its place.")
        return [path for path in paths if path.suffix.lower() in (*FORMATS, ".xlsm")]

    def lock(self) -> FileLock:
        """The system lets go of it when its holder dies, so it is never stale."""
        return FileLock(self.path / _RECORDS / "lock")

    def vectors(self) -> dict[str, np.ndarray]:
        with self._reading("vectors.npz") as path, np.load(path) as stored:
            names = ["answers", "references"] if self.exam.references else ["answers"]
            # Earlier releases stored no more than those.
            vectors = {name: stored[name] for name in {*names, *stored}}
            _require(all(own.shape[:-1] == self.exam.weights.shape for own in vectors.values()))
            return vectors

    def marks(self) -> Iterator[dict[str, Any]]:
        """The records of marks, oldest first."""
        run, scales, rows = self.exam.run, self.exam.scales, range(len(self.exam.table))
        for number in range(1, self._count("marks") + 1):
            with self._record(f"marks-{number}.json", _MARKS) as entry:
                _require(all(row in rows for row, *_ in entry["marks"] + entry["notes"]))
                for row, score, _ in entry["marks"]:
                    _require(score is None or scales[run.questions[row]].holds(score))
            yield entry

    def add(self, kind: str, entry: dict[str, Any]) -> None:
        self._write(f"{kind}-{self._count(kind) + 1}.json", entry)

    def rounds(self) -> tuple[list[Round], np.ndarray | None]:
        """With the machine's scores, if an audit has fixed them."""
        rounds, fixed = [], None
        for number in range(1, self._count("round") + 1):
            with self._record(f"round-{number}.json", _ROUND) as entry:
                _require(all(0 <= answer < len(self.exam.weights) for answer in entry["asked"]))
                entry |= {name: np.array(v) for name, v in entry.items() if isinstance(v, list)}
                fixed, past = entry.pop("fixed_scores"), Round(**entry)
                _require(past.kind in (TEACH, AUDIT, REST, PASSES))
                _require(len(past.asked) == len(past.scores) == len(past.risks) > 0)
                _require(len(past.asked) >= len(past.stakes) == len(past.pools))
                if fixed is not None:
                    self.exam.points(fixed)  # Fails unless each answer has one of its levels.
            rounds.append(past)
        return rounds, fixed

    def add_round(self, new: Round, fixed_scores: np.ndarray | None) -> None:
        self.add("round", asdict(new) | {"fixed_scores": fixed_scores})

    def results(self) -> dict[str, Any] | None:
        """What `note_results` was told, unless marks or rounds have been added since."""
        if not (self.path / _RECORDS / self._results_name).exists():
            return None
        with self._record(self._results_name, _RESULTS) as results:
            return results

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

    @contextmanager
    def _record(self, name: str, types: dict[str, Any]) -> Iterator[dict[str, Any]]:
        with self._reading(name) as path:
            _require(has_type(content := json.loads(path.read_bytes()), types))
            yield content

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Whatever goes wrong in the block, it is the record that is at fault."""
        path = self.path / _RECORDS / name
        try:
            yield path
        except (PermissionError, MemoryError):
            raise
        except Exception:
            raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None


def _require(holds: object) -> None:
    if not holds:
        raise ValueError


class Ledger:
    """Every mark that has come back, with the file that it came in. Entries are only added.

    A changed mark in the same file is a correction, and an emptied one is withdrawn. A changed mark
    from another file is a conflict.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._marks: dict[int, list[tuple[str, Mark]]] = defaultdict(list)  # by row
        self._notes: set[tuple[int, str, str]] = set()
        self.withdrawn: list[int] = []  # rows
        for entry in folder.marks():
            self._take_in(entry)

    def add(self, path: Path, queue: FilledQueue, *, corrects: bool) -> int:
        """Record what is new in a queue. Returns how many earlier marks it corrects or withdraws.

        With `corrects`, its marks overrule those of other files too.
        """
        file, alone = self._name(path), Marking(self._folder.exam.run)
        alone.add_queue(queue)
        filled = alone.given[0]  # An answer that stands twice in one file may have two marks there.
        new: list[tuple[int, float | None, list[str]]] = []
        for key in queue.keys:
            own = [mark for source, mark in self._marks[key.row] if source == file]
            # A line that asks to settle the file's own mark has not held that mark.
            if key.row not in filled and own and key.settles <= own[-1].settles:
                new.append((key.row, None, []))
        corrected = len(new)
        for row, marks in filled.items():
            for mark in marks:
                if (entered := self._entered(file, row, mark, marks, corrects)) is not None:
                    corrected += entered != mark
                    new.append((row, entered.score, sorted(entered.settles)))
        notes = sorted(set(queue.notes) - self._notes)
        if new or notes:
            time = datetime.now(UTC).isoformat(timespec="seconds")
            entry = {"file": file, "time": time, "marks": new, "notes": notes}
            self._folder.add("marks", entry)
            self._take_in(entry)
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

    def _take_in(self, entry: dict[str, Any]) -> None:
        file = entry["file"]
        for row, score, settles in entry["marks"]:
            if score is None:
                self._marks[row] = [given for given in self._marks[row] if given[0] != file]
                self.withdrawn.append(row)
            else:
                self._marks[row].append((file, Mark(score, frozenset(settles))))
        self._notes |= set(map(tuple, entry["notes"]))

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
