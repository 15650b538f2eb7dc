"""What the marking ends with: the final table, the students' totals, a model and a report."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from jaxuq.core import atomic_file
from jaxuq.marking.folder import FINAL, MODEL, REPORT, STUDENTS
from jaxuq.marking.learner import Estimates
from jaxuq.marking.rounds import AUDIT, PASSES, REST, TEACH, UNMARKED, Progress
from jaxuq.marking.state import State, claim
from jaxuq.marking.students import DOUBT, Students, add_up
from jaxuq.report.charts import Axis, Chart
from jaxuq.report.page import page_environment
from jaxuq.scoring.review.marks import score_text
from jaxuq.tables.header import name_key
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import percent, printable
from jaxuq.tables.writing import write_table

logger = logging.getLogger(__name__)

_WHY_ASKED = {
    TEACH: "to teach the model",
    AUDIT: "risky",
    REST: "too few left to audit",
    PASSES: "could change a pass",
}
# One member and few epochs keep the last round short. The marks can train a larger model.
_MOST_EPOCHS, _ANSWERS_READ = 8, 4000


def _how_scored(state: State) -> list[str]:
    """For each answer, how its score came about."""
    progress = state.progress
    how = np.where(progress.marks == UNMARKED, "machine", "marked in the table").astype(object)
    for number, past in enumerate(progress.rounds, 1):
        how[past.asked] = f"round {number}: {_WHY_ASKED[past.kind]}"
        how[past.asked[past.is_drawn]] = f"round {number}: random audit"
    how[progress.is_blank] = "machine, left blank and counted as wrong"
    return how.tolist()


def write_final(state: State, estimates: Estimates) -> None:
    folder, exam = state.folder, state.folder.exam
    marking = state.ledger.marking(estimates.scores)
    answer, target = exam.run.answer, exam.request.target
    risks = np.where(state.progress.marks == UNMARKED, estimates.risks.round(4), np.nan)
    how = _how_scored(state)
    added = dict(marking.score_columns(marking.outcome()))
    added |= {f"{target}_how": [how[a] for a in answer], f"{target}_p_error": risks[answer]}
    notes = {
        f"marker_{n}" if name_key(n) in map(name_key, added) else n: cells
        for n, cells in marking.note_columns().items()
    }
    write_table(folder.path / FINAL, exam.table.with_columns(added | notes), overwrite=False)


def write_students(state: State, estimates: Estimates) -> Students | None:
    """None without a student column, or before there is a mark to learn from."""
    exam = state.folder.exam
    if not exam.request.student or (state.progress.marks == UNMARKED).all():
        return None
    students = add_up(exam, state.outcome.human[:, 0], estimates)
    columns = {"total": students.totals, "machine_scores": list(map(len, students.answers))}
    if exam.request.pass_mark is not None:
        columns |= {"passes": students.passes, "p_wrong_side": students.wrong_side.round(4)}
    name = "student" if exam.request.student.casefold() in columns else exam.request.student
    table = Table.from_columns({name: students.names} | columns, made_from=exam.table)
    write_table(state.folder.path / STUDENTS, table, overwrite=True, for_excel=True)
    return students


def write_model(state: State) -> bool:
    """Train a `Scorer` on the marks, if there are enough. Returns whether there were."""
    # Slow to import, and only the last round needs it.
    from jaxuq.scoring.scorer import LEAST_ROWS, Scorer

    exam, marks = state.folder.exam, state.progress.marks
    marked = np.flatnonzero(marks != UNMARKED)
    if len(marked) < LEAST_ROWS:
        return False
    logger.info("The scores are ready. Training a model on the marks, for next time.")
    scorer = Scorer(
        encoder=exam.request.encoder,
        preset="fast",
        members=1,
        epochs=min(math.ceil(_ANSWERS_READ / len(marked)), _MOST_EPOCHS),
        scale=exam.scales,
        calibration=0,  # The marks are no random sample, so they cannot support a promise.
        seed=exam.request.seed,
    )
    references = exam.request.reference and np.array(exam.references, object)[marked]
    scorer.fit(
        np.array(exam.run.texts, object)[exam.first_rows[marked]],
        exam.points(marks)[marked],
        questions=exam.questions[marked] if exam.request.per else None,
        references=references,
        targets=[exam.request.target],
        question_details=[one for name, one in exam.book.items() if name in exam.questions[marked]],
    )
    scorer.columns_ = exam.request.columns
    scorer.save(state.folder.path / MODEL, overwrite=True)
    return True


def write_page(state: State, estimates: Estimates, students: Students | None) -> None:
    environment = page_environment("jaxuq.marking")
    environment.filters["percent"] = percent
    exam, progress = state.folder.exam, state.progress
    rounds, marked = _rounds(progress), progress.marks != UNMARKED
    page = environment.get_template("marking.html").render(
        name=printable(exam.table.source),
        request=exam.request,
        rows=len(exam.table),
        answers=len(marked),
        marked=marked.sum(),
        marked_rows=exam.weights[marked].sum(),
        blanks=progress.is_blank.sum(),
        expected_wrong=(exam.weights * estimates.risks)[~marked].sum(),
        claim=claim(state),
        rounds=rounds,
        progress_chart=rounds and _chart(progress, rounds),
        questions=_questions(state, estimates),
        students=students if exam.request.pass_mark is not None else None,
        doubt=DOUBT,
    )
    with atomic_file(state.folder.path / REPORT, overwrite=True) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _rounds(progress: Progress) -> list[dict[str, Any]]:
    """Each round's figures, with the claim that its marks and the earlier ones support."""
    figures, marks = [], progress.marks.copy()
    for count, past in reversed(list(enumerate(progress.rounds, 1))):
        then = replace(progress, marks=marks, rounds=progress.rounds[:count])
        wrong = marks[past.asked] != past.scores
        of_round = {"kind": past.kind, "marked": int((marks != UNMARKED).sum())}
        for name, own in (("chosen", ~past.is_drawn), ("drawn", past.is_drawn)):
            of_round |= {name: int(own.sum()), f"{name}_wrong": int(wrong[own].sum())}
        figures.append(of_round | {"bound": then.most_wrong() / progress.weights.sum()})
        marks[past.asked] = UNMARKED
    return figures[::-1]


def _chart(progress: Progress, rounds: list[dict[str, Any]]) -> Chart:
    marked, bounds = ([past[name] for past in rounds] for name in ("marked", "bound"))
    across = Axis.over("Answers marked", [0, len(progress.marks)])
    up = Axis.over("Wrong scores, at most", [0, 1], is_share=True)
    chart = Chart("The claim after each round", across, up)
    limit = progress.allowed / progress.weights.sum()
    chart.line("model", "The claim after each round", [0, *marked], [1, *bounds])
    chart.line("chance", "The limit", [across.low, across.high], [limit, limit])
    chart.scatter("model", "", marked, bounds, 5)
    return chart


def _questions(state: State, estimates: Estimates) -> list[dict[str, Any]]:
    """Each question's answers: the machine's first, from the riskiest down."""
    exam, marks, how = state.folder.exam, state.progress.marks, _how_scored(state)
    by_machine = marks == UNMARKED
    points = exam.points(np.where(by_machine, estimates.scores, marks))
    order = np.lexsort((-exam.weights, -estimates.risks * by_machine))
    questions = []
    for name in dict.fromkeys(exam.questions.tolist()):
        own = order[exam.questions[order] == name]
        lines = [
            {
                "text": exam.texts[answer],
                "rows": exam.weights[answer],
                "score": score_text(points[answer], exam.scales[name]),
                "how": how[answer],
                "risk": estimates.risks[answer] if by_machine[answer] else None,
            }
            for answer in own
        ]
        questions.append({"name": name, "lines": lines, "by_machine": by_machine[own].sum()})
    return questions
