import jax
import numpy as np
from scipy import stats

from jaxuq.methods.measurement.mlp import normal_like, rehash


def test_draws_are_normal_and_independent_between_seeds():
    draw = jax.jit(jax.vmap(lambda seed: normal_like(np.zeros(20_000), rehash(seed))))
    draws = np.asarray(draw(np.arange(4, dtype=np.uint32)))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    shifted = np.vstack([draws, np.roll(draws, 1, axis=1)])
    assert np.abs(np.corrcoef(shifted) - np.eye(8)).max() < 0.03
