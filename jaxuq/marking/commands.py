"""`start`, `advance` and `status`, and a rehearsal with known scores in the marker's place."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core import InputError, atomic_folder, check_writable
from jaxuq.marking.audit_plan import asking, first_round, next_round, plan_audit
from jaxuq.marking.exam import Exam, Request
from jaxuq.marking.folder import FINAL, Folder, Ledger
from jaxuq.marking.learner import Estimates, Learner, estimate_scores, group_answers
from jaxuq.marking.results import write_final, write_model, write_page, write_students
from jaxuq.marking.rounds import PASSES, Round
from jaxuq.marking.state import State, Status, describe, open_workbooks, write_workbooks
from jaxuq.marking.students import add_up, could_change_a_pass
from jaxuq.scoring import presets
from jaxuq.scoring.review.predictions import KEY, Key
from jaxuq.scoring.review.queue_file import numbered, read_queue
from jaxuq.tables.questions import GivenQuestions, as_questions
from jaxuq.tables.tables import read_table
from jaxuq.tables.wording import counted
from jaxuq.tables.writing import write_table


def start(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    text: str,
    target: str,
    max_error_rate: float,
    scale: str | Sequence[str] = (),
    questions: GivenQuestions | None = None,
    confidence: float = 0.9,
    per: str | None = None,
    reference: str | None = None,
    student: str | None = None,
    attempt: str | None = None,
    pass_mark: float | None = None,
    markers: int = 1,
    seed: int | None = None,
    encoder: str | PathLike[str] | None = None,
    ignore_scores: bool = False,
    zeros_are_marks: bool = False,
    save_model: bool = True,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Status:
    """Make the folder `out` for the table `data`, with the first workbook in it.

    The arguments are the options of `jaxuq mark start`, and `scale` is one scale or several.
    `questions` is a questions file, or a list of `Question`.
    """
    request = Request(
        text=text,
        target=target,
        scales=[scale] if isinstance(scale, str) else list(scale),
        max_error_rate=max_error_rate,
        confidence=confidence,
        per=per,
        reference=reference,
        student=student,
        attempt=attempt,
        pass_mark=pass_mark,
        markers=markers,
        seed=secrets.randbits(32) if seed is None else seed,
        encoder=encoder,
        ignore_scores=ignore_scores,
        save_model=save_model,
        questions=as_questions(questions, encoding),
    )
    out = Path(out)
    if out.is_dir() and any(out.iterdir()):
        raise InputError(
            f"{out} is not empty, and marks are never replaced. Go on there with `jaxuq mark "
            "next`, or choose another `out`."
        )
    check_writable(out, overwrite=False, folder=True)
    named, answers = request.named, [request.text]
    table = read_table(data, encoding=encoding, sheet=sheet, columns=named, answers=answers)
    exam = Exam(request, table)
    exam.check(zeros_are_marks)
    name = str(request.encoder or presets.default_encoder(exam.texts))
    if Path(name).is_dir():  # The last round may be run from anywhere.
        name = str(Path(name).resolve())
    from jaxuq.marking.vectors import exam_vectors  # Slow to import, and only this needs it.

    rubrics = {question: one.rubric for question, one in exam.book.items()}
    vectors = exam_vectors(name, exam.questions, exam.texts, exam.references, rubrics)
    with atomic_folder(out, overwrite=False) as draft:
        Folder(draft).create(Exam(replace(request, encoder=name), table), vectors)
        advance(draft)
    return status(out)


def status(folder: str | PathLike[str]) -> Status:
    """Where the marking stands. It changes nothing, and takes in no marks."""
    state = State(Folder(Path(folder)))
    if state.is_done:
        return describe(state, [])
    workbooks = {path: read_queue(state.folder.exam.run, path) for path in state.folder.workbooks()}
    return describe(state, open_workbooks(state, workbooks)[0])


def advance(
    folder: str | PathLike[str],
    queues: Sequence[str | PathLike[str]] = (),
    *,
    correct: bool = False,
    skip_blanks: bool = False,
    passes_first: bool = False,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Status:
    """Take in the marks of the folder's queues and of `queues`. Then ask for more, or finish.

    The arguments are the options of `jaxuq mark next`.
    """
    opened = Folder(Path(folder))
    exam = opened.exam
    if passes_first and exam.request.pass_mark is None:
        raise InputError("`passes_first=True` needs an exam that was started with a pass mark.")
    if correct and not queues:
        raise InputError("`correct=True` needs the name of the file that holds the right marks.")
    with opened.lock():
        # Every file is checked before any is taken in.
        named = {
            Path(path): read_queue(exam.run, Path(path), encoding=encoding, sheet=sheet)
            for path in queues
        }
        saved = {path: read_queue(exam.run, path, encoding=encoding) for path in opened.queues()}
        ledger = Ledger(opened)
        corrected = sum(ledger.add(*file, corrects=False) for file in saved.items())
        corrected += sum(ledger.add(*file, corrects=correct) for file in named.items())
        remarks = [f"Took in {counted(corrected, 'correction')}."] if corrected else []
        remarks += _move_on(State(opened), skip_blanks, passes_first)

        state = State(opened)
        if state.is_done:
            return describe(state, [], remarks)
        paths, missing = open_workbooks(state, saved)
        return describe(state, paths + write_workbooks(state, missing), remarks)


def _move_on(state: State, skip_blanks: bool, passes_first: bool) -> list[str]:
    """Add a round or finish, if the marks allow either. Returns remarks for the user."""
    folder, progress, request = state.folder, state.progress, state.folder.exam.request
    finished, remarks = state.is_done or state.is_finished(skip_blanks), []
    if (state.is_done and not passes_first) or (len(state.conflicts) and progress.rounds):
        return []
    if state.is_waiting and not finished:
        if not skip_blanks:
            return ["Some answers have no mark. --skip-blanks counts them as wrong."]
        if progress.allowed_in_pool < 0:
            return ["Too many answers are blank: counted as wrong, they alone pass the limit."]

    learner = _learner(folder)
    estimates = estimate_scores(progress, learner.chances(progress.marks))
    new = _round_for_passes(state, estimates) if passes_first else None
    if passes_first and not new:
        remarks.append("No answer that is left to ask is likely to change a pass.")
    students = write_students(state, estimates)
    done, has_model = finished and not new, False
    if done and state.is_done:
        return remarks
    if done:
        if (final := folder.path / FINAL).exists():  # Someone may have typed scores into it.
            kept = next(p for p in numbered(final.with_stem("final-earlier")) if not p.exists())
            remarks.append(f"The earlier {FINAL} is now {final.rename(kept)}.")
        write_final(state, estimates)
        write_page(state, estimates, students)
        try:
            has_model = request.save_model and write_model(state)
        except InputError as error:  # The scores do not depend on it.
            remarks.append(f"No model was saved. {error}")
    else:
        new = new or _usual_round(state, learner, estimates)
        folder.add_round(new, progress.with_round(new, estimates.scores).fixed_scores)
    in_doubt = len(students.in_doubt) if students and request.pass_mark is not None else None
    folder.note_results(
        done=done, has_model=has_model, has_students=bool(students), students_in_doubt=in_doubt
    )
    return remarks


def _learner(folder: Folder) -> Learner:
    exam, vectors = folder.exam, folder.vectors()
    arrays = map(vectors.get, ("references", "matches", "coverage"))
    groups = group_answers(exam.questions, exam.texts, vectors["answers"], *arrays)
    return Learner(groups, np.array([exam.scales[question].count for question in exam.questions]))


def _usual_round(state: State, learner: Learner, estimates: Estimates) -> Round:
    exam, progress = state.folder.exam, state.progress
    if progress.rounds:
        generator = np.random.default_rng([exam.request.seed, len(progress.rounds)])
        return next_round(progress, learner.groups, estimates, generator)
    empty = np.flatnonzero(progress.in_pool & [not text for text in exam.texts])
    return first_round(progress, learner.groups, estimates, [*empty, *state.conflicts])


def _round_for_passes(state: State, estimates: Estimates) -> Round | None:
    students = add_up(state.folder.exam, state.outcome.human[:, 0], estimates)
    asked = could_change_a_pass(students, state.progress, estimates.risks)
    if not len(asked):
        return None
    later = 0 if state.is_finished(True) else plan_audit(state.progress, estimates.risks, 0).cost
    return asking(PASSES, asked, estimates, max(later - len(asked), 0))


def fill_in(queue: Path, target: str, scores: Sequence[Any]) -> None:
    """Write into a workbook the `scores` of its rows, which are counted in the whole exam."""
    table = read_table(queue, columns=[KEY, target])
    marks = [scores[key.row] for key in filter(None, map(Key.parse, table.texts(KEY)))]
    table = replace(table, inputs=frozenset()).with_columns({target: marks}, overwrite=True)
    write_table(queue, table, overwrite=True, keeps_marks=True)


def rehearse(folder: Path, target: str, scores: Sequence[Any]) -> Iterator[Status]:
    """The status before each round, and at the end."""
    yield (current := status(folder))
    while not current.done:
        for queue in current.queues:
            fill_in(queue, target, scores)
        yield (current := advance(folder))
