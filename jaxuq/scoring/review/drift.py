"""Whether a batch as a whole looks like the calibration rows."""

import numpy as np
from scipy.special import kolmogorov

from jaxuq.scoring.review.risk import Assessment, Evidence

_FALSE_ALARM = 0.001
# A huge batch differs significantly in ways too small to matter.
_LEAST_GAP = 0.1


def differences(batch: Assessment, rows: np.ndarray, evidence: Evidence) -> list[str]:
    """The ways in which `rows` of the batch differ, by two-sample Kolmogorov-Smirnov tests."""
    found = []
    if gap := _significant_gap(batch.novelty[rows], evidence.novelty):
        found.append(f"{'less' if gap > 0 else 'more'} like the training answers")
    if gap := _significant_gap(batch.risk[rows], evidence.risk):
        found.append("riskier" if gap > 0 else "less risky")
    return found


def _significant_gap(new: np.ndarray, usual: np.ndarray) -> float:
    """The widest gap between the two distribution functions, positive if `new` is higher."""
    new, usual = np.sort(new[~np.isnan(new)]), np.sort(usual[~np.isnan(usual)])
    if not (len(new) and len(usual)):
        return 0.0
    gaps = np.concatenate(
        [
            usual.searchsorted(usual, side) / len(usual) - new.searchsorted(usual, side) / len(new)
            for side in ("left", "right")
        ]
    )
    gap = float(gaps[np.abs(gaps).argmax()])
    size = np.sqrt(len(new) * len(usual) / (len(new) + len(usual)))
    return gap if abs(gap) > _LEAST_GAP and kolmogorov(size * abs(gap)) < _FALSE_ALARM else 0.0
