"""What checking the riskiest rows first would buy: final error against the share reviewed."""

from dataclasses import dataclass

import numpy as np

from jaxuq.metrics import accepted_loss
from jaxuq.report.marked_file import MarkedFile


@dataclass(frozen=True, eq=False)
class Decision:
    """Curves hold the final error after reviewing 0, 1, ... all of the rows.

    A reviewed row counts as right. The error is the share of rows with any wrong item or, for
    measurements, the RMSE.

    Attributes:
        by_risk: None where the file has no uncertainty.
        chosen: The share that the file's `review` column sends, and the final error after it.
    """

    measured: bool
    by_risk: np.ndarray | None
    at_random: np.ndarray
    ideal: np.ndarray
    chosen: tuple[float, float] | None

    @property
    def rows(self) -> int:
        return len(self.ideal) - 1

    def at(self, curve: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
        return np.interp(shares, np.linspace(0, 1, len(curve)), curve)


def decide(marked: MarkedFile) -> Decision | None:
    """None where no row can be judged. Measured targets have their own units, so one is taken."""
    items = [item for item in marked.items if not item.is_measured]
    if measured := not items:
        items = [item for item in marked.items if item.target == marked.items[0].target]
    loss, risk = np.full((2, len(marked.table)), np.nan)
    for whole in items:
        item = whole.take(whole.judged)
        loss[item.rows] = np.fmax(loss[item.rows], item.error**2 if measured else item.wrong)
        doubts = [item.variance] if measured else [item.p_error, item.uncertainty, item.variance]
        if (doubt := next((d for d in doubts if d is not None), None)) is not None:
            risk[item.rows] = np.fmax(risk[item.rows], doubt)
    judged = ~np.isnan(loss)
    if not judged.any():
        return None
    loss, risk = loss[judged], (risk if marked.risk is None else marked.risk)[judged]

    def final(total: np.ndarray) -> np.ndarray:
        return (total / len(loss)) ** (0.5 if measured else 1)

    def curve(order: np.ndarray) -> np.ndarray:
        return final(accepted_loss(loss, np.where(np.isnan(order), np.inf, order))[::-1])

    chosen = None
    if marked.review is not None and (sent := marked.review[judged]).any():
        chosen = float(sent.mean()), float(final(loss[~sent].sum()))
    by_risk = None if np.isnan(risk).all() else curve(risk)
    return Decision(measured, by_risk, curve(np.zeros(len(loss))), curve(loss), chosen)
