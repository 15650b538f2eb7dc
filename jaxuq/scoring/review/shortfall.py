"""Why the calibration rows cannot support a promise, and what would help."""

import math

import numpy as np

from jaxuq.functional import rows_for_error_rate, rows_for_rmse
from jaxuq.scoring.review.risk import Evidence
from jaxuq.tables.wording import listed


def shortfall(
    rows: Evidence,
    question: str | None,
    rate: float | None,
    max_rmse: float | None,
    confidence: float,
) -> str:
    """For a promise of an error `rate`, or else of `max_rmse`. No question stands for all."""
    owner = "The model" if question is None else f"question {listed([question])}"
    has = f"{owner} has {len(rows.risk):,} calibration rows"
    advice = " Have a larger random sample marked for `jaxuq calibrate`, or allow more errors."
    if max_rmse is not None:
        # With no rows the scale is unknown here, and one step is the least it can span.
        worst = max(rows.worst.max(initial=0.0) or 1.0, max_rmse**2)
        needed = rows_for_rmse(max_rmse, confidence, worst=worst)
        if needed > len(rows.risk):
            return f"{has}, and it takes at least {needed:,}.{advice}"
        return f"{has}, and too many of even its surest scores are wrong for so few rows.{advice}"
    assert rate is not None
    needed = rows_for_error_rate(rate, confidence)
    scorable = np.flatnonzero(np.isfinite(rows.risk))
    if len(scorable) < needed:
        said = f"{has}, and it takes at least {needed:,}"
        if needed <= len(rows.risk):
            said += f" that are neither empty nor unusual; it has {len(scorable):,} of those"
        return f"{said}. That is too few.{advice}"
    # The surest quarter gives a steadier estimate than whichever cut happens to look best.
    surest = scorable[np.argsort(rows.risk[scorable])][: max(needed, len(rows.risk) // 4)]
    observed = rows.loss[surest].mean()
    if observed >= rate:
        return (
            f"{has}, and even among its {len(surest):,} surest, {observed:.1%} are wrong. More "
            "rows are unlikely to help: allow more errors, or train on more answers."
        )
    growth = rows_for_error_rate(rate, confidence, observed) / len(surest)
    # A sample that only just passes on average fails half the time, so ask for twice that.
    total = math.ceil(2 * max(growth, 1) * len(rows.risk) / 10) * 10
    return (
        f"{has}, which is too few to rule out luck. Its surest scores are good enough that about "
        f"{total:,} rows might show it.{advice}"
    )
