"""What the neural methods share: a likelihood, a weight prior and a mixture of draws."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.nn import softplus
from scipy.special import softmax

from jaxuq.core import choice, count, positive
from jaxuq.functional import entropy_split, gaussian_nll, laplace_nll, student_t_nll
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.method import ClassEstimate, Estimate, State
from jaxuq.methods.measurement.mlp import MLP

# In standardised units: noise below 0.1% of the target's spread is not resolved.
LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Network(GradientMethod):
    """The outputs are a mean and a variance before softplus, or one logit a class."""

    hidden: int = count(32)
    layers: int = count(2)
    likelihood: str = choice("gaussian", ("gaussian", "laplace", "student-t"))
    degrees_of_freedom: float = positive(4.0, above=2)
    prior_variance: float = positive(1.0)

    def widths(self, examples: np.ndarray, classes: int) -> list[int]:
        return [examples.shape[1], *[self.hidden] * self.layers, classes or 2]

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        return MLP(self.widths(examples, classes), generator)

    def loss(self, outputs: Array, y: Array) -> Array:
        if jnp.issubdtype(y.dtype, jnp.integer):
            return optax.softmax_cross_entropy_with_integer_labels(outputs, y)
        # Softplus, because an exponential lets one wild draw swamp the mean variance.
        mean, log_variance = outputs[:, 0], jnp.log(softplus(outputs[:, 1]) + LEAST_VARIANCE)
        if self.likelihood == "student-t":
            return student_t_nll(mean, log_variance, y, self.degrees_of_freedom)
        if self.likelihood == "laplace":
            return laplace_nll(mean, log_variance, y)
        return gaussian_nll(mean, log_variance, y)

    def penalty(self, module: Any) -> Array:
        return module.penalty(self.prior_variance)

    def estimates(self, state: State, outputs: np.ndarray) -> Estimate:
        means, variances = outputs[..., 0], np.logaddexp(outputs[..., 1], 0) + LEAST_VARIANCE
        return Estimate(means, variances, np.zeros_like(means))

    def logits(self, state: State, outputs: np.ndarray) -> np.ndarray:
        """`[draw, row, class]`."""
        return outputs

    def classify(self, state: State, x: np.ndarray) -> ClassEstimate:
        drawn = softmax(self.logits(state, self.outputs(state, x)), axis=-1)
        _, aleatoric, epistemic = np.array(entropy_split(drawn), float)
        probabilities = drawn.mean(0)
        return ClassEstimate(probabilities.argmax(1), aleatoric, epistemic, None, probabilities)
