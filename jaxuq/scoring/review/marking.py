"""All that people have done so far for one table of predictions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.review.marks import (
    SEPARATOR,
    Mark,
    Outcome,
    agreed_score,
    marks_text,
    parse_marks,
    standing_by_row,
)
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.scoring.review.queue_file import FilledQueue, read_queue
from jaxuq.tables.added_columns import AUDIT, CONFLICT, HUMAN, MACHINE, UNMARKED, score_sources
from jaxuq.tables.header import name_key
from jaxuq.tables.run_record import RunRecord, record_path
from jaxuq.tables.scores import written_scores
from jaxuq.tables.tables import Table
from jaxuq.tables.writing import check_table_path


class Marking:
    """Starts from what the table holds, and takes in queues. `merged` writes it all back.

    Attributes:
        given: For each item, the marks of each row that has its own.
        notes: What markers wrote in columns of their own, by column and then by answer.
        audited: Whether each row's student was drawn for the audit.
        ignores_scores: Whether the table's own column of scores is set aside.
    """

    def __init__(self, run: Predictions, *, ignore_scores: bool = False) -> None:
        self.run = run
        self.given: list[dict[int, set[Mark]]] = [defaultdict(set) for _ in run.targets]
        self.notes: dict[str, dict[int, set[str]]] = {}
        self.audited = np.array([reason == AUDIT for reason in run.reasons], bool)
        self.ignores_scores = ignore_scores or run.record.ignores_scores
        self._own_columns = ["review_reason"]
        for item in range(len(run.targets)):
            self._read_earlier_merge(item)
        for name in filter(run.table.find, run.record.marker_columns):
            self._own_columns.append(run.table.name(name))
            self.notes[name] = defaultdict(set)
            for row, text in enumerate(run.table.texts(name)):
                self.notes[name][run.answer[row]].update(_entries(text))

    def add_mark(self, row: int, item: int, mark: Mark) -> None:
        scale = self.run.scale(row, item)
        level = float(scale.snap(mark.score)) if scale else float(mark.score)
        self.given[item][int(row)].add(mark._replace(score=level))

    def add_note(self, row: int, column: str, text: str) -> None:
        """A column that the predictions have too gets another name, so that neither is lost."""
        taken = [name for name in self.run.table.header if name not in self._own_columns]
        taken += [f"{t}_{end}" for t in self.run.targets for end in ("final", "source", "marks")]
        while name_key(column) in {*map(name_key, taken), "review_reason"}:
            column = f"marker_{column}"
        # Markers spell a heading in their own ways. The first in sorted order serves for all.
        same = next((name for name in self.notes if name_key(name) == name_key(column)), column)
        notes = self.notes.pop(same, None) or defaultdict(set)
        notes[self.run.answer[row]].update(_entries(text))
        self.notes[min(same, column)] = notes

    def add_queue(self, queue: FilledQueue) -> None:
        """Take in its marks, notes and audit."""
        run = self.run
        keys, scores, notes = queue
        for line, item in np.argwhere(~np.isnan(scores)).tolist():
            self.add_mark(keys[line].row, item, Mark(scores[line, item], keys[line].settles))
        for note in notes:
            self.add_note(*note)
        self.ignores_scores |= any(key.ignores_scores for key in keys)
        self.audited[run.audit_order[: max((key.audit for key in keys), default=0)]] = True
        # A key need not give the audit's size. A queue's accepted rows are audited in any case.
        self.audited[[key.row for key in keys if not (key.settles or run.review[key.row])]] = True

    def add_table_scores(self) -> None:
        """Count the scores in the targets' own columns, unless they are set aside."""
        for item, target in enumerate(self.run.targets):
            if self.ignores_scores or target == "review" or not self.run.table.find(target):
                continue
            try:
                scores = self.run.scores(target, item)
            except InputError as error:
                advice = "Correct it, or give `ignore_scores=True` to set the whole column aside."
                raise InputError(f"{error} {advice}") from None
            for row in np.flatnonzero(~np.isnan(scores)).tolist():
                self.add_mark(row, item, Mark(scores[row], in_table=True))

    def scores_in_table(self) -> int:
        cells = (marks for given in self.given for marks in given.values())
        return sum(any(mark.in_table for mark in marks) for marks in cells)

    def outcome(self) -> Outcome:
        run = self.run
        standing = [standing_by_row(given, run.answer) for given in self.given]
        human = np.array([list(map(agreed_score, marks)) for marks in standing]).T
        marked = np.array([list(map(bool, marks)) for marks in standing], bool).T
        accepted = np.where(run.review[:, None], np.nan, run.machine)
        source = np.select(
            [~np.isnan(human), marked, ~np.isnan(accepted), run.asked],
            [HUMAN, CONFLICT, MACHINE, UNMARKED],
            "",
        )
        return Outcome(standing, human, np.where(marked, human, accepted), source)

    def check_replaces(self, path: Path, *, corrects: bool = False) -> list[int]:
        """Refuse to replace a filled queue or a final table, unless all its marks are here too.

        With `corrects`, a row's one mark in this run's final table may change. Returns such lines.
        """
        run, is_final = self.run, record_path(path).exists()
        try:
            if is_final:
                old = Marking(Predictions.read(path), ignore_scores=self.ignores_scores)
                old.add_table_scores()
            else:
                old = Marking(run)
                old.add_queue(read_queue(run, path))
        except InputError:  # There are no marks to compare, so it must hold none.
            check_table_path(path, overwrite=True)
            return []
        same_rows = (old.run.texts, old.run.targets) == (run.texts, run.targets)
        corrects = corrects and is_final and old.run.record.run == run.record.run
        corrected = set()
        for item, given in enumerate(old.given):
            for row, marks in given.items():
                now = self.given[item].get(row, ()) if same_rows else ()
                if {mark.name for mark in marks} <= {mark.name for mark in now}:
                    continue
                if not (corrects and len(marks) == 1 and now):
                    advice = f"give it in place of {run.table.source}" if is_final else "merge it"
                    raise InputError(
                        f"{path} holds marks that would be lost, so it was left as it was. Choose "
                        f"another `out` or, to go on from its marks, {advice}."
                    )
                corrected.add(old.run.table.lines[row])
        return sorted(corrected)

    def note_columns(self) -> dict[str, list[str]]:
        """Identical answers share their notes, as they share their marks."""
        answers = self.run.answer.tolist()
        return {
            name: [SEPARATOR.join(sorted(self.notes[name].get(answer, ()))) for answer in answers]
            for name in sorted(self.notes)
        }

    def merged(self, outcome: Outcome, *, overwrite: bool) -> tuple[Table, RunRecord]:
        """The final table and its record, from which a later merge can go on."""
        run = self.run
        reasons = np.where(self.audited, AUDIT, np.array(run.reasons, object)).tolist()
        table = run.table.with_columns({"review_reason": reasons}, overwrite=True)
        table = table.without(self._own_columns[1:])
        added = dict(self.score_columns(outcome)) | self.note_columns()
        record = replace(
            run.record,
            merged=True,
            ignores_scores=self.ignores_scores,
            marker_columns=sorted(self.notes),
        )
        return table.with_columns(added, overwrite=overwrite), record

    def score_columns(self, outcome: Outcome) -> Iterator[tuple[str, np.ndarray | list[str]]]:
        """`T_final`, `T_source` and `T_marks` for each target `T`."""
        run = self.run
        for item, target in enumerate(run.targets):
            ledger = [""] * len(run.table)
            for row, marks in self.given[item].items():
                ledger[row] = marks_text(marks, run.scale(row, item))
            final = written_scores(outcome.final[:, item], run.questions, run.scales[item])
            yield f"{target}_final", final
            yield f"{target}_source", outcome.source[:, item]
            yield f"{target}_marks", ledger

    def _read_earlier_merge(self, item: int) -> None:
        run, table, target = self.run, self.run.table, self.run.targets[item]
        final_name, marks_name = f"{target}_final", f"{target}_marks"
        source = score_sources(table, final_name)
        if source is None:
            return
        self._own_columns += [table.name(final_name), table.name(f"{target}_source")]
        # Without a column of marks, the human scores are taken in from the final ones below.
        if table.find(marks_name):
            self._own_columns.append(table.name(marks_name))
            for row, cell in enumerate(table.texts(marks_name)):
                if (marks := parse_marks(cell, run.scale(row, item))) is None:
                    advice = f"Leave that column as it is, and change {final_name!r}"
                    raise table.fault(row, marks_name, f"is not as jaxuq wrote it. {advice}")
                if marks:
                    self.given[item][row] = marks
        final = run.scores(final_name, item)
        self._take_in_final_scores(item, final, source)
        self._withdraw(item, np.flatnonzero(np.isnan(final) & (source == HUMAN)))
        # These are read from their own column each time, so that a correction there counts.
        for marks in self.given[item].values():
            marks -= {mark for mark in marks if mark.in_table}

    def _take_in_final_scores(self, item: int, final: np.ndarray, source: np.ndarray) -> None:
        """A final score that the marks and the machine do not explain is a person's."""
        run = self.run
        standing = standing_by_row(self.given[item], run.answer)
        for row in np.flatnonzero(~np.isnan(final)).tolist():
            scale = run.scale(row, item)
            score = float(scale.snap(final[row])) if scale else final[row]
            # After a new run of predict, a machine score that differs is only the old model's.
            unchanged = np.isclose(score, run.machine[row, item]) or not run.record.merged
            if score == agreed_score(standing[row]) or (source[row] == MACHINE and unchanged):
                continue
            decides = source[row] == CONFLICT or bool(self.given[item].get(row))
            settles = frozenset(mark.name for mark in standing[row] if decides)
            self.add_mark(row, item, Mark(score, settles))

    def _withdraw(self, item: int, emptied: np.ndarray) -> None:
        """Drop these rows' marks, also from the identical answers that share them."""
        answer = self.run.answer
        standing = standing_by_row(self.given[item], answer)
        withdrawn = {(answer[row], standing[row]) for row in emptied}
        for row in list(self.given[item]):
            if (answer[row], standing[row]) in withdrawn:
                del self.given[item][row]


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(SEPARATOR) if entry.strip()]
