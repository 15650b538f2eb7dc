"""The report: one HTML page that shows how each score came about."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxuq.core import atomic_file
from jaxuq.marking.folder import REPORT
from jaxuq.marking.opinion import Opinion
from jaxuq.marking.results import how_scored
from jaxuq.marking.rounds import UNMARKED, Progress
from jaxuq.marking.standing import claim
from jaxuq.marking.state import State
from jaxuq.marking.students import DOUBT, Students
from jaxuq.report.charts import Axis, Chart
from jaxuq.report.page import page_environment
from jaxuq.scoring.review.marks import score_text
from jaxuq.tables.wording import percent, printable


def write_page(state: State, opinion: Opinion, students: Students | None) -> None:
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
        expected_wrong=(exam.weights * opinion.risks)[~marked].sum(),
        claim=claim(state),
        rounds=rounds,
        progress_chart=rounds and _chart(progress, rounds),
        questions=_questions(state, opinion),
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
        figures.append(
            {
                "kind": past.kind,
                "chosen": int((~past.is_drawn).sum()),
                "drawn": int(past.is_drawn.sum()),
                "chosen_wrong": int(wrong[~past.is_drawn].sum()),
                "drawn_wrong": int(wrong[past.is_drawn].sum()),
                "marked": int((marks != UNMARKED).sum()),
                "bound": then.most_wrong() / progress.weights.sum(),
            }
        )
        marks[past.asked] = UNMARKED
    return figures[::-1]


def _chart(progress: Progress, rounds: list[dict[str, Any]]) -> Chart:
    marked, bounds = ([past[name] for past in rounds] for name in ("marked", "bound"))
    across = Axis.over("Answers marked", [0, len(progress.marks)])
    chart = Chart(
        "The claim after each round",
        across,
        Axis.over("Wrong scores, at most", [0, 1], is_share=True),
    )
    limit = progress.allowed / progress.weights.sum()
    chart.line("model", "The claim after each round", [0, *marked], [1, *bounds])
    chart.line("chance", "The limit", [across.low, across.high], [limit, limit])
    chart.scatter("model", "", marked, bounds, 5)
    return chart


def _questions(state: State, opinion: Opinion) -> list[dict[str, Any]]:
    """Each question's answers: the machine's first, from the riskiest down."""
    exam, marks, how = state.folder.exam, state.progress.marks, how_scored(state)
    by_machine = marks == UNMARKED
    points = exam.points(np.where(by_machine, opinion.scores, marks))
    order = np.lexsort((-exam.weights, -opinion.risks * by_machine))
    questions = []
    for name in dict.fromkeys(exam.questions.tolist()):
        own = order[exam.questions[order] == name]
        lines = [
            {
                "text": exam.texts[answer],
                "rows": exam.weights[answer],
                "score": score_text(points[answer], exam.scales[name]),
                "how": how[answer],
                "risk": opinion.risks[answer] if by_machine[answer] else None,
            }
            for answer in own
        ]
        questions.append({"name": name, "lines": lines, "by_machine": by_machine[own].sum()})
    return questions
