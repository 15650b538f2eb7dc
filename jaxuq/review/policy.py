"""Which answers go to a person, and what is promised about the rest."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction
from jaxuq.functional.thresholds import (
    error_rate_threshold,
    rmse_threshold,
    rows_for_error_rate,
    rows_for_rmse,
)
from jaxuq.review.calibration import CalibrationSet
from jaxuq.review.drift import differences
from jaxuq.review.risk import Assessment, Evidence, assess, gather_evidence
from jaxuq.review.wording import listed, percent

logger = logging.getLogger(__name__)

NO_PROMISE = "promise not supported"


@dataclass(frozen=True, eq=False)
class Review:
    """Who goes to a person. Arrays have one value a row.

    Attributes:
        review: Whether the row goes to a person.
        risk: The ordering: the chance of a wrong score, or under `max_rmse` the expected
            squared error. A row that goes under any policy has the greatest possible value.
        reason: Why it goes, or "".
        statement: What is promised, what that assumes, and how many answers go.
    """

    review: np.ndarray
    risk: np.ndarray
    reason: np.ndarray
    statement: str


@dataclass(frozen=True)
class Policy:
    """At most one of the three limits. With none, only forced reasons apply."""

    max_error_rate: float | None = None
    max_rmse: float | None = None
    review_share: float | None = None
    confidence: float = 0.9
    scope: str = "overall"

    def __post_init__(self) -> None:
        if sum(limit is not None for limit in self._limits) > 1:
            raise InputError("Give only one of --max-error-rate, --max-rmse and --review-share.")
        rate, rmse, share = self._limits
        for name, value, rule, kept in (
            ("max-error-rate", rate, "between 0 and 1, such as 0.1", rate is None or 0 < rate < 1),
            ("max-rmse", rmse, "a number above 0", rmse is None or 1e-9 < rmse < 1e100),
            ("review-share", share, "from 0 to 1, such as 0.2", share is None or 0 <= share <= 1),
            ("confidence", self.confidence, "between 0 and 1", 0 < self.confidence < 1),
            ("promise", self.scope, "overall or per-question", self.scope in _SCOPES),
        ):
            if not kept:
                raise InputError(f"--{name} must be {rule}, not {value!r}.")

    @property
    def _limits(self) -> tuple[float | None, float | None, float | None]:
        return self.max_error_rate, self.max_rmse, self.review_share

    @property
    def given(self) -> bool:
        return any(limit is not None for limit in self._limits)

    @property
    def squared(self) -> bool:
        return self.max_rmse is not None


_SCOPES = ("overall", "per-question")


def decide(
    prediction: Prediction,
    calibration: CalibrationSet | None,
    questions: ArrayLike | None = None,
    *,
    max_error_rate: float | None = None,
    max_rmse: float | None = None,
    review_share: float | None = None,
    confidence: float = 0.9,
    promise: str = "overall",
) -> Review:
    """Send the riskiest answers of a batch to review, under at most one of the three limits."""
    policy = Policy(max_error_rate, max_rmse, review_share, confidence, promise)
    batch = assess(prediction, calibration, questions, squared=policy.squared)
    return apply_policy(policy, batch, calibration)


def apply_policy(policy: Policy, batch: Assessment, calibration: CalibrationSet | None) -> Review:
    """`decide`, for a batch that was assessed a chunk at a time."""
    evidence = gather_evidence(calibration, squared=policy.squared)
    forced = np.isinf(batch.risk)
    review, reason, rows = forced.copy(), batch.reason.copy(), len(forced)
    groups = _groups(policy, batch, evidence)
    if policy.review_share is not None:
        riskiest = np.argsort(-batch.risk, kind="stable")
        review[riskiest[: math.ceil(policy.review_share * rows - 1e-9)]] = True
        sentences = [
            _estimate(batch.risk[~review], policy.review_share, forced.sum() / max(rows, 1))
        ]
    elif policy.given:
        thresholds, sentences = _keep_promise(policy, groups, evidence, calibration)
        limit = np.full(rows, -np.inf)
        for name, (members, _) in groups.items():
            limit[members] = thresholds[name]
        review |= batch.risk > limit
        reason[np.isneginf(limit) & ~forced] = NO_PROMISE
        if unknown := _uncalibrated(batch, evidence, forced):
            sentences.append(f"There are no calibration rows for question {listed(unknown)}.")
    else:
        sentences = ["No review policy was given, so nothing is promised."]
    _warn_of_drift(batch, groups)
    reason[~review] = ""
    count = f"{review.sum():,} of {rows:,} answers ({review.sum() / max(rows, 1):.1%}) go to review"
    sentences.append(
        count + (f", {forced.sum():,} of them under any policy." if forced.any() else ".")
    )
    greatest = max(evidence.worst.max(initial=1.0), batch.risk[~forced].max(initial=0.0))
    return Review(review, np.where(forced, greatest, batch.risk), reason, " ".join(sentences))


# The batch's row numbers and the calibration rows of each promise; None is all questions.
_Groups = dict[str | None, tuple[np.ndarray, Evidence]]


def _groups(policy: Policy, batch: Assessment, evidence: Evidence) -> _Groups:
    """A question that has no calibration rows is in no group, so no promise covers it."""
    names = np.unique(evidence.question).tolist()
    number = {name: index for index, name in enumerate(names)}
    group = np.fromiter((number.get(name, -1) for name in batch.question), np.int32)
    if policy.scope == "overall" or len(names) < 2:
        return {None: (np.flatnonzero(group >= 0), evidence)}
    return {
        names[index]: (
            np.flatnonzero(group == index),
            evidence.rows(evidence.question == names[index]),
        )
        for index in np.unique(group[group >= 0])
    }


def _uncalibrated(batch: Assessment, evidence: Evidence, forced: np.ndarray) -> list[str]:
    known = set(evidence.question.tolist())
    return sorted(set(batch.question[~forced]) - known) if known else []


def _keep_promise(
    policy: Policy, groups: _Groups, evidence: Evidence, calibration: CalibrationSet | None
) -> tuple[dict[str | None, float], list[str]]:
    thresholds = {name: _threshold(policy, rows) for name, (_, rows) in groups.items()}
    failed = [name for name, threshold in thresholds.items() if threshold == -math.inf]
    several_items = calibration is not None and calibration.targets.shape[1] > 1
    if policy.max_error_rate is not None:
        claim = f"at most {percent(policy.max_error_rate)} of accepted answers get a wrong score"
        claim += " on any item" * several_items
    else:
        claim = f"the RMSE of the final scores{' over all items' * several_items} is at most "
        claim += f"{policy.max_rmse:g}, counting reviewed answers as right"
    if len(set(evidence.question.tolist())) > 1:
        claim += ", over all questions together" if None in groups else ", for each question alone"
    sentences = []
    if len(failed) < len(groups):
        sentences.append(
            f"With {percent(policy.confidence)} confidence, {claim}. This assumes that new answers "
            f"and the {len(evidence.risk):,} calibration rows are independent draws from one "
            "population; a single batch can miss it by chance."
        )
    if failed:
        whose, example = "every answer goes to review", ""
        if failed != [None]:
            whose, example = f"all answers to question {listed(failed)} go to review", "For one, "
        sentences.append(
            f"The calibration rows cannot show with {percent(policy.confidence)} confidence that "
            f"{claim}, so {whose}. {example}{_shortfall(policy, groups[failed[0]][1], failed[0])}"
        )
    return thresholds, sentences


def _threshold(policy: Policy, rows: Evidence) -> float:
    if not rows.worst.any():
        return -math.inf
    if policy.max_error_rate is not None:
        return error_rate_threshold(rows.risk, rows.loss, policy.max_error_rate, policy.confidence)
    assert policy.max_rmse is not None
    worst = rows.worst.max()
    return rmse_threshold(rows.risk, rows.loss, policy.max_rmse, policy.confidence, worst=worst)


def _shortfall(policy: Policy, rows: Evidence, question: str | None) -> str:
    """How many calibration rows the promise would take."""
    owner = "The model" if question is None else f"question {listed([question])}"
    has = f"{owner} has {len(rows.risk):,} calibration rows"
    advice = " Add rows with `jaxuq calibrate`, or ask for less."
    if policy.max_rmse is not None:
        # With no rows the scale is unknown here, and one step is the least it can span.
        worst = max(rows.worst.max(initial=0.0) or 1.0, policy.max_rmse**2)
        needed = rows_for_rmse(policy.max_rmse, policy.confidence, worst=worst)
        if needed > len(rows.risk):
            return f"{has}, and it takes at least {needed:,}.{advice}"
        return (
            f"{has}; {needed:,} would do without errors, but its surest scores have some.{advice}"
        )
    rate = policy.max_error_rate
    assert rate is not None
    needed = rows_for_error_rate(rate, policy.confidence)
    said = f"{has}, and it takes at least {needed:,} accepted ones without an error"
    # The surest quarter gives a steadier estimate than whichever cut happens to look best.
    surest = np.argsort(rows.risk)[: max(needed, len(rows.risk) // 4)]
    if len(surest) < needed or np.isinf(rows.risk[surest]).any():
        return f"{said}.{advice}"
    observed = rows.loss[surest].mean()
    said += f". Of its {len(surest):,} surest, {observed:.1%} are wrong"
    if observed >= rate:
        return f"{said}, so more rows are unlikely to help."
    growth = rows_for_error_rate(rate, policy.confidence, observed) / len(surest)
    # A sample that only just passes on average fails half the time, so ask for twice that.
    total = math.ceil(2 * max(growth, 1) * len(rows.risk) / 10) * 10
    return f"{said}; at that rate it would take about {total:,} rows.{advice}"


def _estimate(accepted_risk: np.ndarray, share: float, forced_share: float) -> str:
    said = f"Reviewing the riskiest {percent(share)} promises nothing"
    if len(accepted_risk):
        said += (
            f"; the model estimates that {accepted_risk.mean():.1%} of accepted answers are wrong"
        )
    return (
        said + "." + " More than that share must go under any policy." * bool(forced_share > share)
    )


def _warn_of_drift(batch: Assessment, groups: _Groups) -> None:
    found = {name: differences(batch, *group) for name, group in groups.items()}
    if drifted := [name for name, ways in found.items() if ways]:
        whose = "its answers" if drifted == [None] else f"answers to question {listed(drifted)}"
        logger.warning(
            f"This batch does not look like the calibration rows: {whose} are "
            f"{' and '.join(found[drifted[0]])}. Ranges and promises may not hold. Have a random "
            "sample of it marked, and run `jaxuq calibrate` on that."
        )
