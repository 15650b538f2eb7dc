"""laplace, sngp, batch-ensemble, repulsive and swag, each against a closed form or a peer."""

import ast
import importlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct

from jaxuq import Classifier, Regressor
from jaxuq.measurement.regressor import fit_many
from jaxuq.methods.measurement import batch_ensemble, laplace, repulsive, sngp, swag

# Standardised already, and too few for any to be held out.
X = np.random.default_rng(0).normal(size=(60, 2))
X = (X - X.mean(0)) / X.std(0)
Y = np.sin(2 * X[:, 0]) + X[:, 1] + np.random.default_rng(1).normal(0, 0.3, 60)
Y = (Y - Y.mean()) / Y.std()
NEW = np.random.default_rng(2).normal(0, 2, (20, 2))


def fitted(kind, method, y=Y, **settings):
    model = kind(method, members=3, epochs=100, calibration=0, settings=settings).fit(X, y)
    return model, model._fitted[0].state


def dense(state, layer, x):
    prefix = f"weights/network/layers/{layer}"
    return x @ state[f"{prefix}/kernel"][0] + state[f"{prefix}/bias"][0]


def silu(x):
    return x * expit(x)


def peer_variance(kernel, known, noise, new):
    peer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(known, Y)
    return peer.predict(new, return_std=True)[1] ** 2


def test_laplace_is_a_linear_gp_on_the_last_layers_inputs():
    model, state = fitted(Regressor, "laplace", layers=1, prior_variance=2)
    known, new = (silu(dense(state, 0, x)) for x in (X, NEW))
    noise = model.predict_distribution(X).aleatoric
    found = model.predict_distribution(NEW)
    np.testing.assert_allclose(found.mean, dense(state, 1, new)[:, 0], atol=1e-4)
    expected = peer_variance(ConstantKernel(2) * DotProduct(1), known, noise, new)
    np.testing.assert_allclose(found.epistemic, expected, rtol=1e-3)


def test_laplace_for_classes_integrates_over_the_logits_posterior():
    model, state = fitted(Classifier, "laplace", y=Y > 0, layers=1)
    known, new = (silu(dense(state, 0, x)) for x in (X, NEW))
    chance = softmax(dense(state, 1, known), axis=1)[:, 1]
    variance = peer_variance(DotProduct(1), known, 1 / (chance * (1 - chance)), new)
    lead = np.diff(dense(state, 1, new))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    expected = expit(lead + np.sqrt(2 * variance)[:, None] * nodes) @ weights / weights.sum()
    np.testing.assert_allclose(model.predict_proba(NEW)[:, 1], expected, atol=0.02)
    assert np.abs(expected - expit(lead[:, 0])).max() > 0.06


def test_sngp_is_an_rbf_gp_on_a_layer_of_bounded_stretch():
    model, state = fitted(Regressor, "sngp", layers=1, hidden=4, frequencies=400, norm_bound=0.5)
    kernel, bias = (state[f"weights/network/layers/0/{name}"][0] for name in ("kernel", "bias"))
    assert np.linalg.norm(kernel, 2) > 0.5

    def hidden(x):
        x = np.pad(x, [(0, 0), (0, 2)])
        return x + np.maximum(x @ kernel * 0.5 / np.linalg.norm(kernel, 2) + bias, 0)

    new, noise = np.r_[NEW, [[30, 30]]], model.predict_distribution(X).aleatoric
    # The constant is the last layer's bias.
    expected = peer_variance(RBF(2**0.5) + ConstantKernel(1), hidden(X), noise, hidden(new))
    np.testing.assert_allclose(model.predict_distribution(new).epistemic, expected, rtol=0.25)


def test_a_batch_ensemble_member_is_a_network_with_rescaled_kernels():
    regressor = Regressor("batch-ensemble", 3, epochs=100, calibration=0, settings={"layers": 1})
    model, _ = fit_many(regressor, [(X, Y), (X, -Y)])
    state = model._fitted[0].state
    means, _ = model.predict_members(NEW)
    for member in range(3):
        x = NEW
        for layer in range(2):
            kernel = state[f"once/layers/{layer}/kernel"]
            scales = np.split(state[f"weights/layers/{layer}/scales"][member], [len(kernel)])
            x = (silu(x) if layer else x) @ (kernel * np.outer(*scales))
            x += state[f"weights/layers/{layer}/bias"][member]
        np.testing.assert_allclose(means[member], x[:, 0], atol=1e-4)
    assert means.std(0).min() > 0
    assert model.score(X, Y) > 0.8
    # The other table shared no kernel with it.
    np.testing.assert_array_equal(regressor.fit(X, Y).predict(NEW), model.predict(NEW))


def test_the_repulsion_is_the_papers_force():
    values = np.random.default_rng(0).normal(size=(5, 3))
    squares = cdist(values, values, "sqeuclidean")
    bandwidth = np.median(squares) / np.log(6)
    kernel = np.exp(-squares / bandwidth)[..., None]
    expected = (-2 * (values[:, None] - values) / bandwidth * kernel).sum(1) / kernel.sum(1)
    found = jax.jit(jax.vmap(jax.grad(repulsive.log_crowding), axis_name="member"))(values)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_repulsion_keeps_members_apart_on_the_training_rows():
    spreads = []
    for repulsion in (0, 10):
        model, _ = fitted(Regressor, "repulsive", layers=1, repulsion=repulsion)
        spreads.append(model.predict_distribution(X).epistemic.mean())
        assert model.score(X, Y) > 0.8
    assert spreads[1] > 1.5 * spreads[0]


def test_swag_keeps_evenly_spaced_weights_of_the_second_half():
    record, weights = swag.record_weights(snapshots=4, steps=24), jnp.zeros(1)
    trail, update = record.init(weights), jax.jit(record.update)
    for _ in range(24):
        updates, trail = update(jnp.ones(1), trail, weights)
        weights = optax.apply_updates(weights, updates)
    assert trail.snapshots[:, 0].tolist() == [15, 18, 21, 24]


def test_swags_draws_have_the_papers_covariance():
    generator = np.random.default_rng(0)
    snapshots = generator.normal(size=(6, 3)) @ generator.normal(size=(3, 3))
    drawn = swag.draw_weights(snapshots, 200_000, generator)
    expected = (np.diag(snapshots.var(0)) + np.cov(snapshots.T)) / 2
    np.testing.assert_allclose(drawn.mean(0), snapshots.mean(0), atol=0.02)
    np.testing.assert_allclose(np.cov(drawn.T), expected, atol=0.02 * expected.max())


def test_swag_fits_and_its_samples_are_its_members():
    model, _ = fitted(Regressor, "swag", layers=1, samples=7)
    means, _ = model.predict_members(NEW)
    assert means.shape == (7, 20)
    assert means.std(0).min() > 0
    assert model.score(X, Y) > 0.8


@pytest.mark.parametrize("method", [batch_ensemble, laplace, repulsive, sngp, swag])
def test_a_method_is_written_on_public_names_alone(method):
    for node in ast.walk(ast.parse(inspect.getsource(method))):
        of_jaxuq = isinstance(node, ast.ImportFrom) and node.module.startswith("jaxuq")
        if of_jaxuq and node.module != laplace.__name__:
            public = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(public)
