"""What the marks of a random sample of accepted answers say about the promise."""

import math

import numpy as np
from scipy.special import betaincinv

from jaxuq.scoring.review.error_sides import count_sides
from jaxuq.scoring.review.predictions import Predictions
from jaxuq.tables.wording import counted, percent


def audit_summary(run: Predictions, human: np.ndarray, audited: np.ndarray) -> str:
    """`human` is `[row, item]`. Each student who was drawn counts, also with a shared mark."""
    human, machine = human[audited], run.machine[audited]
    complete = (~np.isnan(human) | np.isnan(machine)).all(axis=1)
    count, open_rows = int(complete.sum()), int((~complete).sum())
    if not count:
        return f"Audit: none of its {counted(open_rows, 'answer')} is marked yet."
    errors = machine[complete] - human[complete]
    wrong = int((np.abs(errors) > 1e-6).any(axis=1).sum())
    # Clopper and Pearson's exact interval.
    low = betaincinv(wrong, count - wrong + 1, 0.05) if wrong else 0.0
    high = betaincinv(wrong + 1, count - wrong, 0.95) if wrong < count else 1.0
    said = (
        f"Audit: {wrong:,} of {count:,} accepted answers had a wrong score, an error rate of "
        f"{wrong / count:.1%} (90% interval {low:.1%} to {high:.1%})."
    )
    promise = run.record.promise
    if promise and promise.max_error_rate is not None:
        verdict = "is within"
        if low > promise.max_error_rate:
            verdict = "is above, by more than chance explains,"
        elif wrong / count > promise.max_error_rate:
            verdict = "is above, though within chance of,"
        said += f" That {verdict} the promised {percent(promise.max_error_rate)}."
    elif promise and promise.max_rmse is not None:
        rmse = math.sqrt(np.nanmean(np.square(errors), axis=1).mean() * (~run.review).mean())
        said += f" It puts the final RMSE at {rmse:.3g}; the promise was {promise.max_rmse:g}."
    if wrong:
        said += f" The machine's wrong scores: {count_sides(errors)}."
    if open_rows:
        said += f" Still to mark: {counted(open_rows, 'audit answer')}."
    return said
