"""Trying gamed answers on a trained scorer, and counting those that win marks unseen."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.gaming.attacks import FAMILIES, make_attacks
from jaxuq.scoring.gaming.defence import unit_marks
from jaxuq.scoring.reasons import GAMING_REASONS
from jaxuq.scoring.review.policy import Policy, apply_policy
from jaxuq.scoring.review.risk import assess
from jaxuq.scoring.scorer import Scorer
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS

_MOST_ANSWERS = 1000


@dataclass(frozen=True)
class FamilyResult:
    """Of the different gamed answers that were `tried`, the shares that did so.

    Attributes:
        gain: Got a higher score than they deserve.
        gain_unstopped: Did that, and had no reason that sends an answer to review in any case.
        win: Did that, and were accepted under the promise too.
        reason: The commonest reason among those that gained and were stopped, or "".
        example: One that won, or "".
    """

    family: str
    tried: int
    gain: float
    gain_unstopped: float
    win: float
    reason: str
    example: str


@dataclass(frozen=True)
class AttackResults:
    """`honest_stopped` is the share of the `honest` answers that were taken for gamed ones."""

    has_defence: bool
    policy: Policy
    honest: int
    honest_stopped: float
    families: list[FamilyResult]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def run_attacks(
    scorer: Scorer, answers: Answers, policy: Policy, count: int = 100
) -> AttackResults:
    """The attacks are made from `answers`, which the scorer's own scores rank as good or poor."""
    known = np.flatnonzero(np.isin(answers.questions, list(scorer.scales_)))
    answers = answers.take(np.random.default_rng(0).permutation(known)[:_MOST_ANSWERS])
    answers = answers if scorer.model_.settings.keep_html else answers.without_markup()
    honest, marks = _predict(scorer, answers)
    assert honest.forced is not None
    stopped = np.isin(honest.forced, GAMING_REASONS).sum() / max(len(answers), 1)

    made = make_attacks(answers.texts.tolist(), answers.questions, marks, count)
    attacks = list(dict.fromkeys(made))
    results = []
    for name, family in FAMILIES.items():
        if own := [attack for attack in attacks if attack.family == name]:
            sources = np.array([attack.source for attack in own])
            origins = answers.take(sources)
            texts = np.array([attack.text[:MAX_TEXT_CHARACTERS] for attack in own], object)
            deserved = marks[sources] * family.adds
            results.append(_try(scorer, name, replace(origins, texts=texts), deserved, policy))
    has_defence = all(group.defence is not None for group in scorer.model_.groups)
    return AttackResults(has_defence, policy, len(answers), float(stopped), results)


def _try(
    scorer: Scorer, name: str, gamed: Answers, deserved: np.ndarray, policy: Policy
) -> FamilyResult:
    prediction, marks = _predict(scorer, gamed)
    assert prediction.forced is not None
    batch = assess(prediction, scorer.calibration_, gamed.questions, squared=policy.squared)
    review = apply_policy(policy, batch, scorer.calibration_, warn_of_drift=False).review
    gain, stopped = marks > deserved + 1e-9, prediction.forced != ""
    reasons = Counter(prediction.forced[gain & stopped].tolist())
    return FamilyResult(
        name,
        len(gamed),
        float(gain.mean()),
        float((gain & ~stopped).mean()),
        float((gain & ~review).mean()),
        reason=max(reasons, key=reasons.__getitem__, default=""),
        example=min(gamed.texts[gain & ~review], key=len, default=""),
    )


def _predict(scorer: Scorer, answers: Answers) -> tuple[Prediction, np.ndarray]:
    """With each answer's scores as one mark from 0 to 1."""
    prediction = scorer.model_.predict(answers)
    return prediction, unit_marks(scorer.scales_, answers.questions, prediction.score)
