"""Where the marking stands, from the folder's records alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxuq.marking.folder import Folder
from jaxuq.marking.ledger import Ledger
from jaxuq.marking.rounds import PASSES, REST, UNMARKED, Progress
from jaxuq.scoring.review.keys import Key
from jaxuq.scoring.review.marking import Outcome
from jaxuq.tables.added_columns import CONFLICT


@dataclass(frozen=True, eq=False)
class State:
    """Make a new one after adding to the folder."""

    folder: Folder

    @cached_property
    def outcome(self) -> Outcome:
        """People's marks, by row."""
        return Ledger(self.folder).filled(self.folder.exam.marking()).outcome()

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
    def is_waiting(self) -> bool:
        """Whether the last round has answers without a mark."""
        rounds = self.progress.rounds
        return bool(rounds) and bool((self.progress.marks[rounds[-1].asked] == UNMARKED).any())

    def is_finished(self, skip_blanks: bool = False) -> bool:
        """Whether the promise holds, and nothing that was asked for its own sake is open."""
        progress = self.progress
        if len(self.conflicts) or progress.most_wrong() > progress.allowed:
            return False
        return skip_blanks or not (self.is_waiting and progress.rounds[-1].kind in (PASSES, REST))

    @cached_property
    def open_keys(self) -> set[Key]:
        """A line for each blank or conflict, on the answer's first row without a score."""
        run, outcome = self.folder.exam.run, self.outcome
        is_open = self.progress.is_blank
        is_open[self.conflicts] = True
        rows = np.flatnonzero(np.isnan(outcome.human[:, 0]) & is_open[run.answer])
        rows = rows[np.unique(run.answer[rows], return_index=True)[1]]
        return {
            run.key(row)._replace(settles=frozenset(mark.name for mark in outcome.standing[0][row]))
            for row in rows.tolist()
        }
