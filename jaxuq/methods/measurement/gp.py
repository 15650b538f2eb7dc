"""`gp`: the exact Gaussian process with a length scale a feature, by marginal likelihood."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from jaxuq.core import InputError, check_number, choice, positive, setting
from jaxuq.methods.exact_gp import (
    MAX_ROWS,
    PILOT_ROWS,
    SHAPES,
    Kernel,
    condition,
    log_evidence,
    maximise,
    posterior,
)
from jaxuq.methods.measurement.known_noise import noise_at, smoother_chi_squared
from jaxuq.methods.measurement.method import Estimate, Method, State, TrainingRows
from jaxuq.methods.measurement.standardise import predict_in_blocks

# Under a smaller variance, in standardised units, rounding makes the covariance singular.
_LEAST_KNOWN_NOISE = 1e-10


def _check_lengths(name: str, given: Any) -> tuple[float, ...]:
    lengths = np.asarray(given, object).ravel()
    return tuple(check_number(name, length, 0.0, np.inf, strict=True) for length in lengths)


@dataclass(frozen=True)
class ExactGP(Method):
    """A hyperparameter that is given, in standardised units, is held fixed."""

    weighs_by: ClassVar = ("target",)

    kernel: str = choice("rbf", SHAPES)
    length_scale: tuple[float, ...] | None = setting(None, _check_lengths)
    signal_variance: float | None = positive(None)
    noise_variance: float | None = positive(None)

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        distinct = np.sort(np.unique(np.c_[x, y], axis=0, return_index=True)[1])
        # Repeats that never differ are copies, which would pass for proof that there is no noise.
        if self.noise_variance is None and len(np.unique(x, axis=0)) == len(distinct):
            x, y = x[distinct], y[distinct]
        return self.fit_relative(x, y, np.ones(len(x)), seed)

    def fit_weighted(self, rows: TrainingRows, seed: int) -> State:
        assert rows.y_uncertainty is not None
        x, y, variances = rows.x, rows.y, np.maximum(rows.y_uncertainty**2, _LEAST_KNOWN_NOISE)
        typical = float(np.median(variances))
        relative = variances / typical
        state = replace(self, noise_variance=typical).fit_relative(x, y, relative, seed)
        # Held to too small a noise, a GP wiggles through the scatter and hides it from χ².
        free = self.fit_relative(x, y, relative, seed)
        judged = max(state, free, key=lambda fit: fit["logs"][-1])
        noise = np.exp(judged["logs"][-1]) * relative
        found = predict_in_blocks(self, judged, x)
        return state | {"chi_squared": smoother_chi_squared(found, y, variances**0.5, noise)}

    def fit_relative(self, x: np.ndarray, y: np.ndarray, relative: np.ndarray, seed: int) -> State:
        """Each row's noise variance is the kernel's times its `relative`."""
        if len(x) > MAX_ROWS:
            raise InputError(
                f"The exact gp takes at most {MAX_ROWS:,} training rows, and there are "
                f"{len(x):,}. Use `method='sparse-gp'` or `method='deep-gp'`."
            )
        kernel = self.exact_kernel(x, y, relative, seed)
        return {"logs": kernel.logs, **condition(kernel, x, y, relative)}

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        kernel = Kernel(self.kernel, state["logs"])
        mean, epistemic = posterior(kernel, state, x)
        return Estimate(mean, noise_at(state, x, mean, kernel.noise), epistemic)

    def exact_kernel(self, x: np.ndarray, y: np.ndarray, relative: np.ndarray, seed: int) -> Kernel:
        evidence = partial(log_evidence, x=x, y=y, relative_noise=relative)
        start = self.pilot_kernel(x, y, relative, seed)
        return maximise(evidence, start, self.bounds(x.shape[1]), len(x))

    def pilot_kernel(self, x: np.ndarray, y: np.ndarray, relative: np.ndarray, seed: int) -> Kernel:
        """The best of three fits to a few rows: from one start, a fast wiggle passes for noise."""
        rows = np.random.default_rng(seed).permutation(len(x))[:PILOT_ROWS]
        # Rows entered twice look like proof that there is no noise, which is the wrong basin.
        _, first_seen = np.unique(np.c_[x[rows], y[rows]], axis=0, return_index=True)
        rows = rows[np.sort(first_seen)]
        width = x.shape[1]
        evidence = partial(log_evidence, x=x[rows], y=y[rows], relative_noise=relative[rows])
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
