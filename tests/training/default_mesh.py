"""On `jax.make_mesh`'s default mesh, whose axes are explicit. Run by test_devices.py."""

import jax
import numpy as np
import optax
from flax import nnx

from jaxuq import apply_ensemble, fit_ensemble, init_ensemble
from jaxuq.functional import entropy_split, mixture_moments

mesh, optimizer, key = (
    jax.make_mesh((4,), ("member",), devices=jax.devices()[:4]),
    optax.sgd(0.1),
    jax.random.key(0),
)
x = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)


def fresh(members=4):
    return init_ensemble(lambda rngs: nnx.Linear(2, 2, rngs=rngs), optimizer, key, members)


def spread(tree):
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P("member")))


def loss(module, x, key):
    return ((module(x) - x) ** 2).sum(1)


def fit(state):
    return apply_ensemble(fit_ensemble(state, loss, optimizer, x, epochs=2), x)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_members_spread_over_a_default_mesh_give_what_they_give_on_one_device():
    plain, state = np.asarray(apply_ensemble(fresh(), x)), spread(fresh())
    outputs = apply_ensemble(state, x)
    assert len(outputs.devices()) == 4
    assert_close(outputs, plain)
    assert_close(apply_ensemble(state, x, key=key), plain)
    assert_close(state.member(2)(x), plain[2])
    for moments_of in (mixture_moments, jax.jit(mixture_moments)):
        moments = moments_of(outputs, outputs**2)
        assert_close(moments.mean, plain.mean(0))
        assert_close(moments.epistemic, plain.var(0))
    assert_close(entropy_split(jax.nn.softmax(outputs)), entropy_split(jax.nn.softmax(plain)))

    trained = np.asarray(fit(state))
    assert not np.allclose(trained, plain)
    with jax.set_mesh(mesh):
        assert_close(fit(fresh(members=3)), trained[:3])
