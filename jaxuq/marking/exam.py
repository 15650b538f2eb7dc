"""The answers of one exam and what was asked of their marking. Neither ever changes."""

import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from os import PathLike

import numpy as np

from jaxuq.core import InputError, Scale, WordScale, check_choice, check_number, refusal
from jaxuq.scoring.review.marking import Marking
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.scoring.review.queue import MAX_MARKERS
from jaxuq.tables.columns import Columns
from jaxuq.tables.header import name_key
from jaxuq.tables.markup import without_markup
from jaxuq.tables.questions import (
    Question,
    QuestionBook,
    check_questions,
    match_questions,
    own_references,
    refuse_other_references,
    with_own_scales,
)
from jaxuq.tables.run_record import RunRecord
from jaxuq.tables.scores import given_scale, parse_scales, question_column, resolve_scales
from jaxuq.tables.tables import Table

_ADDED_ENDINGS = ("final", "source", "marks", "how", "p_error", "pred")
_QUESTION_COLUMN = re.compile(r"(question|item|prompt|task|essay_?set)_?(id|no|number|name|text)?")


@dataclass
class Request:
    """The arguments of `start`. `run` ties a queue to this exam."""

    text: str
    target: str
    scales: Sequence[str]
    max_error_rate: float
    seed: int
    confidence: float = 0.9
    per: str | None = None
    reference: str | None = None
    student: str | None = None
    attempt: str | None = None
    pass_mark: float | None = None
    markers: int = 1
    encoder: str | PathLike[str] | None = None
    ignore_scores: bool = False
    save_model: bool = True
    questions: Sequence[Question] = field(default_factory=list)
    run: str = field(default_factory=lambda: secrets.token_hex(4))

    def __post_init__(self) -> None:
        rate, pass_mark = self.max_error_rate, self.pass_mark
        self.max_error_rate = check_number("`max_error_rate`", rate, 0.0, 1.0, strict=True)
        self.confidence = check_number("`confidence`", self.confidence, 0.0, 1.0, strict=True)
        self.markers = check_number("`markers`", self.markers, 1, MAX_MARKERS)
        self.seed = check_number("`seed`", self.seed, 0, 2**32 - 1)
        if pass_mark is not None:
            self.pass_mark = check_number("`pass_mark`", pass_mark, -1e15, 1e15, strict=True)
        if self.attempt is not None:
            check_choice("`attempt`", self.attempt, ("first", "last", "best"))
        if (self.attempt or pass_mark is not None) and not self.student:
            name = "attempt" if self.attempt else "pass_mark"
            raise InputError(f"`{name}` needs `student`, to add scores up by.")
        self.ignore_scores, self.save_model = bool(self.ignore_scores), bool(self.save_model)
        self.target = self.target.strip()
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

    def check(self, zeros_are_marks: bool) -> None:
        """Refuse now whatever would stop a later round, or can be read in two ways."""
        request, table = self.request, self.table
        if not (len(table) and any(self.texts)):
            raise InputError(f"{table.source} has no answers in {request.text!r}. Check `text`.")
        used = [table.find(name) for name in (*request.named, request.target)]
        if twice := [name for name in used if name and used.count(name) > 1]:
            raise InputError(f"The column {twice[0]!r} is given twice. Each can play one part.")
        for name in ("review_reason", *(f"{request.target}_{end}" for end in _ADDED_ENDINGS)):
            if table.find(name):
                raise InputError(f"{table.source} has a column {name!r}, as results do. Rename it.")
        for column, kind in ((request.per, "question"), (request.student, "student")):
            if column:
                for row in np.flatnonzero(table.labels(column) == "").tolist():
                    raise table.fault(row, column, f"names no {kind}")
        check_questions(request.questions, self._names)
        if request.reference:
            refuse_other_references(self.book.values(), "reference")
        if not request.per:
            self._check_one_question(used)
        if request.student and not request.attempt:
            self._check_one_attempt(request.student)
        own_marks = self.marking().outcome().human[self.first_rows, 0]
        if not zeros_are_marks:
            self._check_zeros(own_marks)

    def _check_one_question(self, used: list[str | None]) -> None:
        """An answer would get one mark for all the questions, and markers would not see which."""
        table = self.table
        for name in table.header:
            if name in used or not _QUESTION_COLUMN.fullmatch(name_key(name)):
                continue
            pairs = zip(self._asked, table.texts(name), strict=True)
            # A merged cell has its text in the first row only.
            named = {(asked, text.strip()) for asked, text in pairs if text.strip()}
            if len(named) > len({asked for asked, _ in named}):
                raise InputError(
                    f"The column {name!r} of {table.source} names several questions. Give "
                    f"`per={name!r}` to mark each by itself, or rename the column if they are one."
                )

    def _check_one_attempt(self, student: str) -> None:
        advice = "Say which attempt counts: `attempt='first'`, `attempt='last'` or `attempt='best'`"
        if not self.request.per:
            advice += ". If the rows are to different questions, name their column with `per`"
        for first, *later in chain.from_iterable(self.student_rows.values()):
            if later:
                fault = f"has answered already, in {self.table.where(first)}. {advice}"
                raise self.table.fault(later[0], student, fault)

    def _check_zeros(self, own_marks: np.ndarray) -> None:
        """Canvas, for one, writes 0 for an answer that nobody has marked."""
        for question, scale in self.scales.items():
            marks = own_marks[(self.questions == question) & list(map(bool, self.texts))]
            is_full = not (isinstance(scale, WordScale) or np.isnan(marks).any())
            if is_full and 2 * (marks == 0).sum() > len(marks):
                which = f" to question {question!r}" if question else ""
                raise InputError(
                    f"Every answer{which} in {self.table.source} has a score in "
                    f"{self.request.target!r} already, and most are 0. If those zeros stand for no "
                    "mark, empty them, or set the column aside with `ignore_scores=True`. If a "
                    "person gave them, give `zeros_are_marks=True`."
                )

    @cached_property
    def _asked(self) -> list[str]:
        """What tells each row's question: its name, or else its reference answer."""
        if self.request.reference and not self.request.per:
            return self.table.texts(self.request.reference)
        return self.run.questions.tolist()

    @cached_property
    def student_rows(self) -> dict[str, list[list[int]]]:
        """By student, the rows for each question: one an attempt."""
        assert self.request.student
        found: dict[str, dict[str, list[int]]] = {}
        for row, name in enumerate(self.table.labels(self.request.student).tolist()):
            found.setdefault(name, {}).setdefault(self._asked[row], []).append(row)
        return {name: list(by_question.values()) for name, by_question in found.items()}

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
    def _names(self) -> list[str]:
        return np.unique(question_column(self.table, self.request.per)).tolist()

    @cached_property
    def book(self) -> QuestionBook:
        return match_questions(self.request.questions, self._names)

    @cached_property
    def references(self) -> list[str] | None:
        """By answer, from the table's column or else from the questions."""
        texts = own_references(self.book, self.questions.tolist())
        if name := self.request.reference:
            texts = self.table.take(self.first_rows).texts(name)
        return texts and list(map(without_markup, texts))

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """By question."""
        given, target = parse_scales(self.request.scales), self.request.target
        given = with_own_scales(given, self.book, self._names, [target])
        for question in self._names:
            if not given_scale(given, question, target):
                which = f" for question {question!r}" if question else ""
                raise InputError(f"There is no scale{which}. Give one, as in `scale='0:3:1'`.")
        no_scores = np.full((len(self._names), 1), np.nan)
        book = resolve_scales(no_scores, np.array(self._names), [target], given)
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
