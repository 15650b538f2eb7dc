"""The answers of one exam and what was asked of their marking. Neither ever changes."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from jaxuq.core import InputError, Scale, check_number, refusal
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.scoring.review.queue import MAX_MARKERS
from jaxuq.tables.columns import Columns
from jaxuq.tables.formats.workbook import MAX_CELL_CHARACTERS
from jaxuq.tables.markup import without_markup
from jaxuq.tables.run_record import RunRecord
from jaxuq.tables.scores import given_scale, parse_scales, question_column, resolve_scales
from jaxuq.tables.tables import Table

_ADDED_ENDINGS = ("final", "source", "marks", "how", "p_error", "pred")


@dataclass
class Request:
    """The arguments of `start`. `run` ties a queue to this exam."""

    text: str
    target: str
    scales: Sequence[str]
    max_error_rate: float
    confidence: float
    per: str | None
    reference: str | None
    student: str | None
    pass_mark: float | None
    markers: int
    seed: int
    encoder: str | None
    ignore_scores: bool
    save_model: bool
    run: str = field(default_factory=lambda: secrets.token_hex(4))

    def __post_init__(self) -> None:
        rate, pass_mark = self.max_error_rate, self.pass_mark
        self.max_error_rate = check_number("`max_error_rate`", rate, 0.0, 1.0, strict=True)
        self.confidence = check_number("`confidence`", self.confidence, 0.0, 1.0, strict=True)
        self.markers = check_number("`markers`", self.markers, 1, MAX_MARKERS)
        self.seed = check_number("`seed`", self.seed, 0, 2**32 - 1)
        if pass_mark is not None:
            self.pass_mark = check_number("`pass_mark`", pass_mark, -1e15, 1e15, strict=True)
            if not self.student:
                raise InputError("`pass_mark` needs `student`, to add scores up by.")
        if not self.target:
            raise refusal("`target`", self.target, "a name for the column of scores")

    @property
    def columns(self) -> Columns:
        return Columns([self.target], self.text, self.reference, self.per)

    @property
    def named(self) -> list[str]:
        """The columns that the table must have."""
        return [*self.columns.inputs, *filter(None, [self.student])]


@dataclass(frozen=True, eq=False)
class Exam:
    """Identical rows are one answer, and answers are numbered in the order of their first rows."""

    request: Request
    table: Table

    def check(self) -> None:
        """Refuse now whatever would stop a later round."""
        request, table = self.request, self.table
        if not any(text.strip() for text in self.texts):
            raise InputError(f"{table.source} has no answers in {request.text!r}. Check `text`.")
        found = [table.find(name) for name in (*request.named, request.target)]
        if twice := [name for name in found if name and found.count(name) > 1]:
            raise InputError(f"The column {twice[0]!r} is given twice. Each can play one part.")
        for name in ("review_reason", *(f"{request.target}_{end}" for end in _ADDED_ENDINGS)):
            if table.find(name):
                raise InputError(f"{table.source} has a column {name!r}, as results do. Rename it.")
        for column, kind in ((request.per, "question"), (request.student, "student")):
            if column:
                for row in np.flatnonzero(table.labels(column) == "").tolist():
                    raise table.fault(row, column, f"names no {kind}")
        for name in self.run.shown:
            for row, text in enumerate(table.texts(name)):
                if len(text) > MAX_CELL_CHARACTERS:
                    limit = f"{MAX_CELL_CHARACTERS:,} characters"
                    raise table.fault(row, name, f"is over a workbook's limit of {limit}")
        self.marking()  # Reads the table's own scores.

    @cached_property
    def run(self) -> Predictions:
        """As review sees the exam before the machine has scored anything."""
        request, table, rows = self.request, self.table, len(self.table)
        book = {question: [scale] for question, scale in self.scales.items()}
        return Predictions(
            table,
            RunRecord(request.columns, book, "mark", run=request.run),
            table.texts(request.text),
            question_column(table, request.per),
            machine=np.full((rows, 1), np.nan),
            review=np.ones(rows, bool),
            reasons=[""] * rows,
        )

    def marking(self, scores: np.ndarray | None = None) -> Marking:
        """With the table's own marks only. `scores` are the machine's levels, by answer."""
        run = self.run
        if scores is not None:
            run = replace(run, machine=self.points(scores)[run.answer, None], review=~run.review)
        marking = Marking(run, ignore_scores=self.request.ignore_scores)
        marking.add_table_scores()
        return marking

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.unique(self.run.answer, return_index=True)[1]

    @cached_property
    def weights(self) -> np.ndarray:
        return np.bincount(self.run.answer)

    @property
    def allowed(self) -> int:
        """How many rows may end with a wrong score."""
        return math.floor(self.request.max_error_rate * len(self.table) + 1e-9)

    @cached_property
    def questions(self) -> np.ndarray:
        return self.run.questions[self.first_rows]

    @cached_property
    def texts(self) -> list[str]:
        return [without_markup(self.run.texts[row]).strip() for row in self.first_rows]

    @cached_property
    def references(self) -> list[str] | None:
        if not (name := self.request.reference):
            return None
        return list(map(without_markup, self.table.take(self.first_rows).texts(name)))

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """By question."""
        given, target = parse_scales(self.request.scales), self.request.target
        questions = np.unique(question_column(self.table, self.request.per))
        for question in questions.tolist():
            if not given_scale(given, question, target):
                which = f" for question {question!r}" if question else ""
                raise InputError(f"There is no scale{which}. Give one, as in `scale='0:3:1'`.")
        book = resolve_scales(np.full((len(questions), 1), np.nan), questions, [target], given)
        return {question: scale for question, (scale,) in book.items()}

    def points(self, levels: np.ndarray) -> np.ndarray:
        """Each answer's score, from the number of its level."""
        points = np.empty(len(levels))
        for question, scale in self.scales.items():
            points[self.questions == question] = scale.levels[levels[self.questions == question]]
        return points

    def levels(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `points`."""
        levels = np.empty(len(points), int)
        for question, scale in self.scales.items():
            levels[self.questions == question] = scale.index(points[self.questions == question])
        return levels
