"""What a GPU or TPU would be given, read from the lowered programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxuq import Regressor
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.registry import METHODS

X = np.linspace(0, 1, 48, dtype=np.float32).reshape(16, 3)
TRAINED = [name for name, kind in METHODS.items() if issubclass(kind, GradientMethod)]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("name", TRAINED)
def test_every_product_and_its_gradient_is_at_full_precision_on_a_tpu(name, tied):
    method = METHODS[name]()
    graph, params, rest = nnx.split(method.module(X, 0, np.random.default_rng(0)), nnx.Param, ...)

    def loss(params, x):
        module = nnx.merge(graph, params, rest)
        return method.loss(module(x, jnp.uint32(0), tied), x[:, 0]).mean() + method.penalty(module)

    lowered = jax.jit(jax.grad(loss)).trace(params, X).lower(lowering_platforms=("tpu",))
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert len(products) >= 6
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_fishers_complex_step_is_taken_on_the_cpu():
    devices = set()

    def line(x, slope):
        devices.add(jax.config.jax_default_device)
        return slope * jnp.asarray(x[:, 0])

    Regressor("fisher", settings={"function": line, "initial": {"slope": 1}}).fit(X, X[:, 1])
    assert devices == {"cpu"}
