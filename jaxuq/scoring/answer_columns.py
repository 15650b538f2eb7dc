"""The columns that a Scorer adds to a table: scores, and who goes to a person."""

from typing import Any

import numpy as np

from jaxuq.core import WordScale
from jaxuq.scoring.review.policy import Policy, Review, apply_policy
from jaxuq.scoring.review.risk import Assessment, assess
from jaxuq.tables.added_columns import REVIEW_COLUMNS, prediction_columns
from jaxuq.tables.cells import cell_text
from jaxuq.tables.columns import Columns
from jaxuq.tables.predicting import AddedColumns, ColumnMaker
from jaxuq.tables.run_record import Promise
from jaxuq.tables.scores import question_column, scales_saved, written_scores
from jaxuq.tables.tables import Table


class AnswerColumns(ColumnMaker):
    """After `predict_file`, `decision` says who goes to a person and what is promised."""

    batch_names = REVIEW_COLUMNS
    decision: Review

    def __init__(
        self, scorer: Any, policy: Policy, coverage: float = 0.9, precision: str = "float32"
    ) -> None:
        super().__init__(scorer, coverage)
        self._policy, self._precision = policy, precision
        self._assessed: list[Assessment] = []

    def inputs(self, chunk: Table) -> dict[str, Any]:
        return text_inputs(chunk, self.columns)

    def for_chunk(self, chunk: Table, inputs: dict[str, Any]) -> AddedColumns:
        questions = question_column(chunk, self.columns.per)
        prediction = self.model.predict_distribution(
            **inputs, coverage=self.coverage, precision=self._precision
        )
        self._assessed.append(
            assess(prediction, self.model.calibration_, questions, squared=self._policy.squared)
        )
        added, book = prediction_columns(prediction, self.columns.targets), self.model.scales_
        for item, target in enumerate(self.columns.targets):
            if any(isinstance(scales[item], WordScale) for scales in book.values()):
                for name in (f"{target}_pred", f"{target}_low", f"{target}_high"):
                    cells = written_scores(added[name], questions, scales_saved(book, item))
                    added[name] = np.array([cell_text(cell) for cell in cells.tolist()])
        return added

    def for_batch(self) -> AddedColumns:
        batch = Assessment(*map(np.concatenate, zip(*self._assessed, strict=True)))
        self._assessed.clear()
        self.decision = apply_policy(self._policy, batch, self.model.calibration_)
        if self._policy.given:
            self.promise = Promise(self.decision.statement, **vars(self._policy))
        verdicts = (self.decision.review, self.decision.risk, self.decision.reason)
        return dict(zip(REVIEW_COLUMNS, verdicts, strict=True))


def text_inputs(table: Table, columns: Columns) -> dict[str, Any]:
    """The arguments that a `Scorer` takes for these rows."""
    assert columns.text is not None
    return {
        "texts": table.texts(columns.text),
        "questions": table.labels(columns.per) if columns.per else None,
        "references": table.texts(columns.reference) if columns.reference else None,
    }
