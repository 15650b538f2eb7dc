"""The folder of one exam. Each record in it is written once, whole or not at all.

So a kill leaves an earlier state, from which the same marks lead to the same next round.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from jaxuq.core import InputError, atomic_file
from jaxuq.marking.exam import Exam, Request
from jaxuq.marking.rounds import Round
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
        entries = []
        for number in range(1, self._count(kind) + 1):
            with self._reading(f"{kind}-{number}.json") as path:
                entries.append(json.loads(path.read_bytes()))
        return entries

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
        if not (self.path / _RECORDS / self._results_name).exists():
            return None
        with self._reading(self._results_name) as path:
            return json.loads(path.read_bytes())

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
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.path / _RECORDS / name
        try:
            yield path
        except (FileNotFoundError, BadZipFile, EOFError, ValueError, KeyError, TypeError):
            raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None
