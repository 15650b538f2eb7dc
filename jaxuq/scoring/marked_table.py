"""People's scores in a table of answers, and whose each answer is."""

from collections.abc import Sequence

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.answer_columns import text_inputs
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.marked_answers import MarkedAnswers
from jaxuq.scoring.review.provenance import human_scores_only
from jaxuq.tables.columns import Columns
from jaxuq.tables.copies import student_ids
from jaxuq.tables.header import name_key
from jaxuq.tables.scores import ScaleOf, question_column, read_scores
from jaxuq.tables.tables import Table


def human_scores(
    table: Table, targets: Sequence[str], questions: np.ndarray, scales: Sequence[ScaleOf]
) -> np.ndarray:
    """`[row, target]`, with NaN where no person gave a score."""
    scores = []
    for target, scale_of in zip(targets, scales, strict=True):
        if name_key(target).endswith("_pred") and table.find("review_risk"):
            raise InputError(f"{target!r} holds the machine's scores. Name a column of people's.")
        given = read_scores(table, target, questions, scale_of)
        scores.append(human_scores_only(table, target, given))
    return np.stack(scores, axis=1)


def students_of(table: Table, columns: Columns) -> list[str] | None:
    assert columns.text is not None
    others = table.without([table.name(name) for name in (*columns.inputs, *columns.targets)])
    return student_ids(others, table.texts(columns.text), question_column(table, columns.per))


def marked_originals(table: Table, columns: Columns, scores: np.ndarray) -> np.ndarray:
    """For each row, the first row of which it is a copy, or itself."""
    answers = Answers.read(**text_inputs(table, columns))
    students = students_of(table, columns)
    marked = MarkedAnswers.read(answers, scores, columns.targets, [], students=students)
    return marked.records.originals
