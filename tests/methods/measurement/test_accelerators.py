"""What a GPU or TPU would be given, read from the lowered programs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxuq import Regressor, make_train_step
from jaxuq.methods.measurement import (
    FitOptions,
    GradientMethod,
    TrainingOnly,
    gradient,
    gradient_training,
)
from jaxuq.methods.measurement.registry import METHODS

X = np.linspace(0, 1, 48, dtype=np.float32).reshape(16, 3)
TRAINED = [name for name, kind in METHODS.items() if issubclass(kind, GradientMethod)]


@pytest.mark.parametrize("name", TRAINED)
def test_every_product_is_at_full_precision_on_a_tpu(name):
    method = METHODS[name]()
    training = gradient_training._Training(method, FitOptions(members=2), len(X))
    state = jax.eval_shape(lambda: training._start(X[None], classes=0))
    rows = X[None].repeat(state.members, axis=0)

    def programs(state, x):
        step = make_train_step(training.rule.loss, training.rule.optimizer)
        state, _ = step(state, {"x": x, "y": x[..., 0]})
        losses = gradient_training._validation_loss(method, x, x[..., 0], state)
        examples = np.resize(X, (method.example_rows(), 3))
        module = method.module(examples, 0, np.random.default_rng(0))
        variables = nnx.to_flat_state(nnx.state(module, nnx.Not(TrainingOnly)))
        stacked = {f"weights/{gradient._name(path)}": each[...][None] for path, each in variables}
        return state, losses, gradient._draw(method, 0, stacked, x[0])

    lowered = jax.jit(programs).trace(state, rows).lower(lowering_platforms=("tpu",))
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert len(products) >= 12
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_fishers_complex_step_is_taken_on_the_cpu():
    devices = set()

    def line(x, slope):
        devices.add(jax.config.jax_default_device)
        return slope * jnp.asarray(x[:, 0])

    Regressor("fisher", settings={"function": line, "initial": {"slope": 1}}).fit(X, X[:, 1])
    assert devices == {"cpu"}
