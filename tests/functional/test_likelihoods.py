import jax
import numpy as np
import pytest
from scipy import stats

from jaxuq.functional.losses import gaussian_kl, laplace_nll, student_t_nll

MEAN, LOG_VARIANCE, TARGET = np.random.default_rng(0).normal(size=(3, 20))
DEVIATION = np.exp(LOG_VARIANCE / 2)


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        (laplace_nll, stats.laplace(MEAN, DEVIATION / 2**0.5)),
        (student_t_nll, stats.t(4, MEAN, DEVIATION / 2**0.5)),
    ],
)
def test_losses_are_scipys_densities_with_the_stated_variance(loss, peer):
    np.testing.assert_allclose(peer.var(), np.exp(LOG_VARIANCE))
    expected = -peer.logpdf(TARGET) - 0.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(jax.jit(loss)(MEAN, LOG_VARIANCE, TARGET), expected, atol=1e-5)
    extreme = jax.jit(jax.value_and_grad(lambda v: loss(np.zeros(2), v, np.ones(2)).sum()))
    assert np.isfinite(np.hstack(extreme(np.array([-100.0, 100.0])))).all()
    with pytest.raises(ValueError, match="Shapes"):
        loss(MEAN, LOG_VARIANCE, TARGET[:, None])


def test_the_divergence_is_its_integral():
    posterior = stats.norm(0.7, 0.4)
    expected = posterior.expect(lambda w: posterior.logpdf(w) - stats.norm.logpdf(w))
    assert gaussian_kl(0.7, np.log(0.16)) == pytest.approx(expected, rel=1e-5)
