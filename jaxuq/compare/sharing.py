"""Scorers of one fold that train their members once, where their methods allow it."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jaxuq.compare.timing import Duration, Stopwatch
from jaxuq.core import fingerprint
from jaxuq.scoring.members import TrainedMembers, train_members
from jaxuq.scoring.plan import ScorerPlan
from jaxuq.scoring.scorer import Scorer
from jaxuq.text import TextEnsemble


class Training(NamedTuple):
    groups: list[TrainedMembers]
    members: int
    took: Duration


class SharingScorer(Scorer):
    """Takes its members from an earlier scorer with the same rows, loss and settings.

    Member r does not depend on the others, so a single model is an ensemble's first.
    """

    def fit_sharing(self, trainings: dict[str, Training], **arguments: Any) -> Duration:
        """`fit`, looking in `trainings` for its members, and adding to it those that it trains.

        Returns its own time, plus its share of the time that borrowed members took.
        """
        self._trainings, self._borrowed = trainings, Duration()
        stopwatch = Stopwatch()
        self.fit(**arguments)
        return stopwatch.read().plus(self._borrowed)

    def _train_members(
        self, plan: ScorerPlan, checkpoints: Path | None
    ) -> Iterable[TrainedMembers]:
        identity = fingerprint(plan.training_facts(0))
        earlier = self._trainings.get(identity)
        if earlier is not None and earlier.members == plan.members:
            self._borrowed = earlier.took
            return earlier.groups
        if earlier is not None and plan.members == 1 and not plan.method.batch_ensemble:
            self._borrowed = earlier.took.split_among(earlier.members)
            return [group._replace(load=partial(_first, group.load)) for group in earlier.groups]
        stopwatch = Stopwatch()
        groups = list(train_members(plan, checkpoints))
        self._trainings[identity] = Training(groups, plan.members, stopwatch.read())
        return groups


def _first(load: Callable[[], TextEnsemble]) -> TextEnsemble:
    return load().living().take([0])
