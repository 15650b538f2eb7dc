"""`gp`: the exact Gaussian process with a length scale a feature, by marginal likelihood."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxuq.core.checks import choice, positive, refusal, setting
from jaxuq.core.errors import InputError
from jaxuq.methods.exact_gp import (
    MAX_ROWS,
    PILOT_ROWS,
    condition,
    log_evidence,
    maximise,
    posterior,
)
from jaxuq.methods.kernels import SHAPES, Kernel
from jaxuq.methods.measurement.method import Estimate, Method, State


def _check_lengths(name: str, given: Any) -> tuple[float, ...]:
    try:
        lengths = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        lengths = np.array([np.nan])
    if not np.all((lengths > 0) & np.isfinite(lengths)):
        raise refusal(name, given, "numbers above 0")
    return tuple(lengths.tolist())


@dataclass(frozen=True)
class ExactGP(Method):
    """A hyperparameter that is given, in standardised units, is held fixed."""

    kernel: str = choice("rbf", SHAPES)
    length_scale: tuple[float, ...] | None = setting(None, _check_lengths)
    signal_variance: float | None = positive(None)
    noise_variance: float | None = positive(None)

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        if len(x) > MAX_ROWS:
            raise InputError(
                f"The exact gp takes at most {MAX_ROWS:,} training rows, and there are "
                f"{len(x):,}. Use --method sparse-gp or --method deep-gp."
            )
        kernel = self.exact_kernel(x, y, seed)
        return {"logs": kernel.logs, **condition(kernel, x, y)}

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        kernel = Kernel(self.kernel, state["logs"])
        mean, epistemic = posterior(kernel, state, x)
        return Estimate(mean, np.full(len(x), kernel.noise), epistemic)

    def exact_kernel(self, x: np.ndarray, y: np.ndarray, seed: int) -> Kernel:
        start = self.pilot_kernel(x, y, seed)
        return maximise(partial(log_evidence, x=x, y=y), start, self.bounds(x.shape[1]), len(x))

    def pilot_kernel(self, x: np.ndarray, y: np.ndarray, seed: int) -> Kernel:
        """The best of three fits to a few rows: from one start, a fast wiggle passes for noise."""
        rows = np.random.default_rng(seed).permutation(len(x))[:PILOT_ROWS]
        # Rows entered twice look like proof that there is no noise, which is the wrong basin.
        _, first_seen = np.unique(np.c_[x[rows], y[rows]], axis=0, return_index=True)
        rows = rows[np.sort(first_seen)]
        width = x.shape[1]
        evidence = partial(log_evidence, x=x[rows], y=y[rows])
        fits = []
        for length in (1, 0.3, 0.05):
            start = Kernel(self.kernel, np.log([length * width**0.5] * width + [1, 0.1]))
            fits.append(maximise(evidence, start, self.bounds(width), len(rows), steps=15))
        return max(fits, key=lambda kernel: evidence(kernel)[0])

    def bounds(self, width: int) -> np.ndarray:
        """The least and the most of each of a kernel's `logs`."""
        bounds = np.array([(1e-3, 1e3)] * width + [(1e-4, 1e3), (1e-8, 10.0)])
        if self.length_scale is not None:
            if len(self.length_scale) not in (1, width):
                raise InputError(f"Give one length_scale, or one for each of {width} features.")
            bounds[:width] = np.array(self.length_scale)[:, None]
        for row, fixed in ((-2, self.signal_variance), (-1, self.noise_variance)):
            if fixed is not None:
                bounds[row] = fixed
        return np.log(bounds)
