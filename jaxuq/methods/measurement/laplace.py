"""`laplace`: one network, with a Gaussian posterior over its last layer (Daxberger et al. 2021)."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from jaxuq import EnsembleState
from jaxuq.functional import last_layer_root, last_layer_variance
from jaxuq.methods.measurement import MLP, Estimate, Network, State, TrainingRows

_LOGIT_DRAWS = 128


class FeatureMLP(nnx.Module):
    """At prediction, the outputs are followed by the last layer's inputs and a 1 for its bias."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def __call__(self, x: Array, seed: Array, one_draw: bool) -> Array:
        features = self.network.features(x, seed, one_draw)
        outputs = self.network.layers[-1](features, seed, one_draw)
        return jnp.hstack([outputs, features, jnp.ones((len(x), 1))]) if one_draw else outputs

    def penalty(self, prior_variance: float) -> Array:
        return self.network.penalty(prior_variance)


@dataclass(frozen=True)
class Laplace(Network):
    """The mean has a posterior and the noise does not. Each class's logit has one of its own."""

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        return FeatureMLP(MLP(self.widths(examples, classes), generator))

    def finish(self, trained: EnsembleState, rows: TrainingRows, seed: int) -> State:
        state = super().finish(trained, rows, seed)
        outputs, features = _split(state, self.outputs(state, rows.x))
        if rows.classes:
            probabilities = softmax(outputs[0], axis=-1).T
            curvatures = probabilities * (1 - probabilities)
        else:
            curvatures = 1 / super().estimates(state, outputs).aleatoric
        roots = [last_layer_root(features, each, 1 / self.prior_variance) for each in curvatures]
        return state | {"roots": np.stack(roots)}

    def estimates(self, state: State, outputs: np.ndarray) -> Estimate:
        outputs, features = _split(state, outputs)
        epistemic = last_layer_variance(state["roots"][0], features)
        return super().estimates(state, outputs)._replace(epistemic=epistemic[None])

    def logits(self, state: State, outputs: np.ndarray) -> np.ndarray:
        outputs, features = _split(state, outputs)
        variances = np.stack([last_layer_variance(root, features) for root in state["roots"]], 1)
        # Every row gets the same draws. Sobol's points need far fewer than random ones.
        draws = ndtri(qmc.Sobol(variances.shape[1], seed=0).random(_LOGIT_DRAWS))
        return outputs + np.sqrt(variances) * draws[:, None]


def _split(state: State, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network's own `[1, row, output]`, and the last layer's `[row, feature]`."""
    width = int(state["classes"]) or 2
    return outputs[..., :width], outputs[0, :, width:]
