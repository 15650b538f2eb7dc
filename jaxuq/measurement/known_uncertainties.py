"""The uncertainties that a user states for the training rows: their checks, and the verdict."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core import InputError
from jaxuq.measurement.uncertain_inputs import standard_uncertainties
from jaxuq.methods.measurement.known_noise import ChiSquared
from jaxuq.methods.measurement.method import Method

logger = logging.getLogger(__name__)


class KnownUncertainties(NamedTuple):
    """Standard uncertainties that broadcast against `y` and `X`. `where` names a row."""

    target: ArrayLike | None = None
    feature: ArrayLike | None = None
    where: Callable[[int], str] = "row {} (counting from 0)".format

    @property
    def is_given(self) -> bool:
        return self.target is not None or self.feature is not None

    def check_method(self, name: str, method: Method, settings: Any) -> None:
        given = {part for part in ("target", "feature") if getattr(self, part) is not None}
        if given and given != set(method.weighs_by):
            stated = " and ".join(f"the {part}'s" for part in sorted(given, reverse=True))
            alone = " alone" if len(given) == 1 and method.weighs_by else ""
            raise InputError(
                f"{name} cannot be fitted with {stated} uncertainty{alone}. "
                "fisher, gp, sparse-gp and deep-gp take the target's, with exact features. "
                "deming takes the target's and the feature's together."
            )
        for setting in ("noise_variance", "variance_ratio"):
            if given and (settings or {}).get(setting) is not None:
                raise InputError(f"Give either the setting {setting} or uncertainties, not both.")

    def of_cells(self, x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
        """The target's in the shape of `y` and the feature's in that of `x`, or None."""
        if self.target is None:
            return None, None
        of_y, of_x = standard_uncertainties(self.target, y.shape, "the target's uncertainty"), None
        is_exact = (of_y == 0).any(1)
        if self.feature is not None:
            of_x = standard_uncertainties(self.feature, x.shape, "the feature's uncertainty")
            is_exact &= (of_x == 0).all(1)
        for row in np.flatnonzero(is_exact)[:1]:
            raise InputError(
                f"The uncertainty in {self.where(row)} is 0, which would give that row an infinite "
                "weight. Give it at least that of the instrument's resolution."
            )
        return of_y, of_x


def warn_of_scatter(found: ChiSquared, target: str) -> None:
    if found.agrees:
        return
    if found.birge_ratio > 1:
        outcome = "too small, or the curve does not suit the rows. The fit's will be too small too"
    else:
        outcome = "too large, or correlated between rows. They must be standard ones, not expanded"
    logger.warning(
        f"The scatter of {target} disagrees with its stated uncertainties: it is "
        f"{found.birge_ratio:.3g} times as large (χ² = {found.value:.4g} on "
        f"{found.degrees_of_freedom:.4g} degrees of freedom). They are {outcome}."
    )
