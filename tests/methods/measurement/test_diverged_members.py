from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxuq import Classifier, InputError, Regressor
from jaxuq.methods.measurement import count
from jaxuq.methods.measurement.registry import METHODS
from jaxuq.methods.measurement.repulsive import log_crowding

X = np.random.default_rng(0).normal(size=(40, 1))
Y = X[:, 0] ** 2


@pytest.fixture
def spoiled(monkeypatch):
    """Registers a method whose members start from a NaN, where their number is in `doomed`."""

    def register(name, doomed):
        @dataclass(frozen=True)
        class Spoiled(METHODS[name]):
            layers: int = count(1)

            def module(self, examples, classes, generator):
                module = super().module(examples, classes, generator)
                if doomed(examples, generator.bit_generator.seed_seq.entropy):
                    module.layers[0].bias.set_value(np.full(self.hidden, np.nan, np.float32))
                return module

        monkeypatch.setitem(METHODS._registered, "spoiled", Spoiled)
        return "spoiled"

    return register


def second_member(examples, entropy):
    return entropy == [0, 1, 2]


@pytest.mark.parametrize("name", ["ensemble", "batch-ensemble", "repulsive"])
def test_a_regressor_leaves_a_diverged_member_out_also_once_saved(name, spoiled, tmp_path):
    Regressor(spoiled(name, second_member), members=3, epochs=80).fit(X, Y).save(tmp_path / "model")
    model = Regressor.load(tmp_path / "model")
    means, _ = model.predict_members(X)
    assert len(means) == 2
    np.testing.assert_allclose(model.predict(X), means.mean(0))
    assert model.score(X, Y) > 0.6


def test_a_classifier_leaves_a_diverged_member_out(spoiled):
    model = Classifier(spoiled("ensemble", second_member), members=2, epochs=80).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) > 0.9
    np.testing.assert_allclose(model.predict_distribution(X).epistemic, 0, atol=1e-12)


def test_a_fit_is_refused_when_any_target_has_no_member_left(monkeypatch):
    @dataclass(frozen=True)
    class Brittle(METHODS["ensemble"]):
        def loss(self, outputs, y):
            return super().loss(outputs, y) * jnp.where(y < -1.5, jnp.nan, 1)

    monkeypatch.setitem(METHODS._registered, "brittle", Brittle)
    model = Regressor("brittle", members=1, epochs=8, settings={"layers": 1})
    for targets in (np.c_[Y, -Y], np.c_[-Y, -Y]):
        with pytest.raises(InputError, match="Every member"):
            model.fit(X, targets)


def test_a_diverged_member_repels_no_one():
    push = jax.jit(jax.vmap(jax.grad(log_crowding), axis_name="member"))
    values = np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_allclose(push(np.r_[values, [[np.nan, 0, 1e30]]])[:4], push(values), 1e-5)
