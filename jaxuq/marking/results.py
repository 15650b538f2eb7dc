"""What the marking ends with: the final table, the students' totals and a model."""

import logging
import math

import numpy as np

from jaxuq.marking.folder import FINAL, MODEL, STUDENTS
from jaxuq.marking.ledger import Ledger
from jaxuq.marking.opinion import Opinion
from jaxuq.marking.rounds import AUDIT, PASSES, REST, TEACH, UNMARKED
from jaxuq.marking.state import State
from jaxuq.marking.students import Students, add_up
from jaxuq.scoring.questions import LEAST_ROWS
from jaxuq.tables.header import name_key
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


def how_scored(state: State) -> list[str]:
    """For each answer, how its score came about."""
    progress = state.progress
    how = np.where(progress.marks == UNMARKED, "machine", "marked in the table").astype(object)
    for number, past in enumerate(progress.rounds, 1):
        how[past.asked] = f"round {number}: {_WHY_ASKED[past.kind]}"
        how[past.asked[past.is_drawn]] = f"round {number}: random audit"
    how[progress.is_blank] = "machine, left blank and counted as wrong"
    return how.tolist()


def write_final(state: State, opinion: Opinion) -> None:
    folder, exam = state.folder, state.folder.exam
    marking = Ledger(folder).filled(exam.marking(opinion.scores))
    answer, target = exam.run.answer, exam.request.target
    risks = np.where(state.progress.marks == UNMARKED, opinion.risks.round(4), np.nan)
    how = how_scored(state)
    added = dict(marking.score_columns(marking.outcome()))
    added |= {f"{target}_how": [how[a] for a in answer], f"{target}_p_error": risks[answer]}
    notes = {
        f"marker_{n}" if name_key(n) in map(name_key, added) else n: cells
        for n, cells in marking.note_columns().items()
    }
    write_table(folder.path / FINAL, exam.table.with_columns(added | notes), overwrite=True)


def write_students(state: State, opinion: Opinion) -> Students | None:
    """None without a student column, or before there is a mark to learn from."""
    exam = state.folder.exam
    if not exam.request.student or (state.progress.marks == UNMARKED).all():
        return None
    students = add_up(exam, state.outcome.human[:, 0], opinion)
    table = students.table(exam.request.student, exam.request.pass_mark is not None)
    write_table(state.folder.path / STUDENTS, table, overwrite=True, spreadsheet_safe=True)
    return students


def write_model(state: State) -> bool:
    """Train a `Scorer` on the marks, if there are enough. Returns whether there were."""
    from jaxuq.scoring.scorer import Scorer  # Slow to import, and only the last round needs it.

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
    scorer.fit(
        np.array(exam.run.texts, object)[exam.first_rows[marked]],
        exam.points(marks)[marked],
        questions=exam.questions[marked] if exam.request.per else None,
        references=exam.references and np.array(exam.references, object)[marked],
        targets=[exam.request.target],
    )
    scorer.columns_ = exam.request.columns
    scorer.save(state.folder.path / MODEL, overwrite=True)
    return True
