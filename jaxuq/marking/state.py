"""Where the marking stands, from the folder's records alone, and how a user is told of it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.marking.folder import FINAL, MODEL, REPORT, STUDENTS, Folder, Ledger
from jaxuq.marking.rounds import PASSES, REST, UNMARKED, Progress
from jaxuq.marking.students import DOUBT
from jaxuq.scoring.review.marks import Outcome
from jaxuq.scoring.review.predictions import Key
from jaxuq.scoring.review.queue import share_out
from jaxuq.scoring.review.queue_file import FilledQueue, numbered, queue_columns, write_queue
from jaxuq.tables.added_columns import CONFLICT
from jaxuq.tables.wording import counted, percent


@dataclass(frozen=True, eq=False)
class State:
    """Make a new one after adding to the folder."""

    folder: Folder

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder)

    @cached_property
    def outcome(self) -> Outcome:
        """People's marks, by row."""
        return self.ledger.marking().outcome()

    @cached_property
    def progress(self) -> Progress:
        exam, human = self.folder.exam, self.outcome.human[:, 0]
        marks = exam.levels(human[exam.first_rows])
        marks[exam.run.answer[np.isnan(human)]] = UNMARKED
        rounds, fixed = self.folder.rounds()
        return Progress(exam.weights, exam.allowed, exam.request.confidence, marks, rounds, fixed)

    @cached_property
    def conflicts(self) -> np.ndarray:
        """The answers whose marks differ."""
        return np.unique(self.folder.exam.run.answer[self.outcome.source[:, 0] == CONFLICT])

    @property
    def is_done(self) -> bool:
        """Whether the final table is there, and has every mark."""
        results = self.folder.results()
        return bool(results and results["done"] and (self.folder.path / FINAL).exists())

    @property
    def lacks_withdrawn(self) -> bool:
        """Whether an answer whose mark was withdrawn has no other yet."""
        return self.progress.is_blank[self.folder.exam.run.answer[self.ledger.withdrawn]].any()

    @property
    def is_waiting(self) -> bool:
        """Whether the last round has answers without a mark, or a mark was withdrawn."""
        marks, last = self.progress.marks, self.progress.rounds[-1:]
        return self.lacks_withdrawn or any(UNMARKED in marks[past.asked] for past in last)

    def is_finished(self, skip_blanks: bool = False) -> bool:
        """Whether the promise holds, and nothing that was asked for its own sake is open."""
        progress = self.progress
        if len(self.conflicts) or progress.most_wrong() > progress.allowed:
            return False
        is_open = self.is_waiting and progress.rounds[-1].kind in (PASSES, REST)
        return skip_blanks or not (is_open or self.lacks_withdrawn)

    @cached_property
    def open_keys(self) -> set[Key]:
        """A line for each blank or conflict, on the answer's first row without a score."""
        run, outcome = self.folder.exam.run, self.outcome
        is_open = self.progress.is_blank
        is_open[self.conflicts] = True
        rows = np.flatnonzero(np.isnan(outcome.human[:, 0]) & is_open[run.answer])
        rows = rows[np.unique(run.answer[rows], return_index=True)[1]]
        return {run.key(row)._replace(settles=outcome.to_settle(row)) for row in rows.tolist()}


def open_workbooks(state: State, queues: Mapping[Path, FilledQueue]) -> tuple[list[Path], set[Key]]:
    """The workbooks in which every line still needs a mark, and the lines that none of them has."""
    paths, missing = [], set(state.open_keys)
    for path in state.folder.workbooks():
        if path in queues and (keys := queues[path].keys) and missing.issuperset(keys):
            paths.append(path)
            missing.difference_update(keys)
    return paths, missing


def write_workbooks(state: State, keys: set[Key]) -> list[Path]:
    """One for each marker who gets anything. They are markers' work, so none is ever replaced."""
    exam = state.folder.exam
    run, markers, key_of = exam.run, exam.request.markers, {key.row: key for key in keys}
    # The alphabet puts like answers side by side, and hides which of them are the audit.
    rows = np.array(sorted(key_of, key=lambda row: (run.texts[row].strip().casefold(), row)), int)
    paths = []
    for marker, share in enumerate(share_out(rows, run.questions, markers), 1):
        if len(share):
            lines = [key_of[row] for row in share]
            columns = queue_columns(run, lines, state.outcome)
            stem = f"round-{len(state.progress.rounds)}" + f"-marker-{marker}" * (markers > 1)
            names = numbered(state.folder.path / f"{stem}.xlsx", "-part-")
            paths.append(next(path for path in names if not path.exists()))
            write_queue(paths[-1], run, lines, columns, overwrite=False)
    return paths


@dataclass(frozen=True)
class Status:
    """Printing it gives `message`. Paths are None until their files are up to date.

    Attributes:
        queues: The workbooks to fill in now, which hold `open` answers.
        answers: How many different answers the `rows` have.
        marked: How many of those have a person's mark. They cover `marked_rows`.
        likely_later: How many more later rounds are likely to ask. None before the first marks.
        error_bound: With `confidence`, at most this share of all rows would be wrong if the
            machine scored the rest now.
        too_small: Whether the batch is so small that every different answer is asked at once.
        students_in_doubt: How many may be on the wrong side of the pass mark.
    """

    done: bool
    queues: list[Path]
    final: Path | None
    report: Path | None
    model: Path | None
    students: Path | None
    round: int
    rows: int
    answers: int
    marked: int
    marked_rows: int
    open: int
    conflicts: int
    likely_later: int | None
    error_bound: float
    max_error_rate: float
    confidence: float
    too_small: bool
    students_in_doubt: int | None
    message: str

    def __str__(self) -> str:
        return self.message

    def as_json(self) -> dict[str, Any]:
        """With whole paths, which hold from any working folder."""
        fields = asdict(self) | {"queues": [str(path.absolute()) for path in self.queues]}
        return {k: str(v.absolute()) if isinstance(v, Path) else v for k, v in fields.items()}


def describe(state: State, queues: list[Path], remarks: Sequence[str] = ()) -> Status:
    folder, progress, exam = state.folder, state.progress, state.folder.exam
    results, done = folder.results() or {}, state.is_done
    marked, rounds = progress.marks != UNMARKED, progress.rounds
    status = Status(
        done=done,
        queues=queues,
        final=folder.path / FINAL if done else None,
        report=folder.path / REPORT if done else None,
        model=folder.path / MODEL if done and results["has_model"] else None,
        students=folder.path / STUDENTS if results.get("has_students") else None,
        round=len(rounds),
        rows=len(exam.table),
        answers=len(marked),
        marked=int(marked.sum()),
        marked_rows=int(exam.weights[marked].sum()),
        open=0 if done else len(state.open_keys),
        conflicts=len(state.conflicts),
        likely_later=rounds[-1].likely_later if rounds and not done else 0,
        error_bound=progress.most_wrong() / len(exam.table),
        max_error_rate=exam.request.max_error_rate,
        confidence=exam.request.confidence,
        too_small=bool(rounds) and rounds[0].kind == REST,
        students_in_doubt=results.get("students_in_doubt"),
        message="",
    )
    return replace(status, message="\n".join([*remarks, *_lines(state, status)]))


def claim(state: State) -> str:
    """The promise, as far as it has been shown."""
    progress, rows = state.progress, len(state.folder.exam.table)
    most, unmarked = progress.most_wrong(), progress.weights[progress.marks == UNMARKED].sum()
    if not unmarked:
        return "Every score is a person's."
    sure = f"With {percent(progress.confidence)} confidence, at" if most < unmarked else "At"
    return (
        f"{sure} most {most:,} of all {rows:,} scores ({most / rows:.1%}) "
        "differ from what the marker would have given."
    )


def _lines(state: State, status: Status) -> Iterator[str]:
    limit, path = percent(status.max_error_rate), state.folder.path
    command = shlex.join(["jaxuq", "mark", "next", str(path)])
    if status.too_small and not status.done:
        yield (
            f"This batch is too small for the machine to save anything at a limit of {limit}: "
            "teaching and checking it would take nearly all. Mark each different answer once."
        )
    yield (
        f"Marked: {status.marked:,} of {counted(status.answers, 'different answer')}. They cover "
        f"{status.marked_rows:,} of {counted(status.rows, 'row')}."
    )
    if status.done:
        yield f"Done. {claim(state)} The limit was {limit}."
    elif status.marked:
        yield f"The claim so far: {claim(state)} The limit is {limit}."
    if status.done and (blanks := int(state.progress.is_blank.sum())):
        yield f"That counts {counted(blanks, 'answer')} left blank as wrong."
    if status.students_in_doubt:
        yield (
            f"{counted(status.students_in_doubt, 'student')} may be on the wrong side of the pass "
            f"mark, each with a chance over {percent(DOUBT)}. To mark the answers that could "
            f"change that{'' if status.done else ' in the next round'}: {command} --passes-first"
        )
    files = {"Scores": status.final, "Report": status.report, "Students": status.students}
    files |= {"Model": status.model}
    yield from (f"{name + ':':<10}{file}" for name, file in files.items() if file)
    if status.done:
        return
    if (path / FINAL).exists():
        yield f"{path / FINAL} is out of date until the marking is done again."
    if status.conflicts:
        yield f"Marks differ for {counted(status.conflicts, 'answer')}. Give the deciding score."
    if status.queues:
        target = state.folder.exam.request.target
        yield f"Round {status.round}: fill in {target!r} for {counted(status.open, 'answer')} in"
        yield from (f"  {queue}" for queue in status.queues)
        if status.likely_later is None:
            yield "These marks will show how many more are needed."
        elif status.likely_later >= 5:
            yield f"About {round(status.likely_later, -1):,} more are likely to follow."
        else:
            yield "This is likely to be the last round."
    yield f"{'Then run' if status.queues else 'Run'}: {command}"
