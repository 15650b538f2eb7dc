"""What the printed budgets share."""

import numpy as np


def root_mean_square(variances: np.ndarray) -> float:
    """The typical standard uncertainty of the rows that have one."""
    finite = variances[np.isfinite(variances)]
    return float(np.sqrt(finite.mean())) if len(finite) else np.nan


def cell(value: float, form: str) -> str:
    return "-" if np.isnan(value) else format(value, form)


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
