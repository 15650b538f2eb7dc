"""Optimizers with rules of their own, against a plain Optax loop over one member."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from optax.contrib import schedule_free_adamw, schedule_free_eval_params

from jaxuq import Tied, apply_ensemble, fit_ensemble, init_ensemble, load_ensemble, save_ensemble
from jaxuq.training import BatchSource
from tests.training.small import assert_close, batches, fresh, loss, pick, rows

HELD_OUT = rows(9)
X = HELD_OUT["x"]


class Line(nnx.Module):
    def __init__(self, rngs, kind=nnx.Param):
        self.slope = kind(rngs.normal((3,)))

    def __call__(self, x):
        return x @ self.slope[...]


def trained(optimizer, data, make_module=Line, **options):
    state = init_ensemble(make_module, optimizer, jax.random.key(0), len(data["y"]))
    start = np.array(state.member(0).slope[...])
    source = BatchSource(lambda *_: data, 5, 5)
    return start, fit_ensemble(state, loss, optimizer, source, epochs=1, **options)


def plain_loop(optimizer, slope, data):
    @jax.jit
    def step(slope, opt_state, batch):
        gradient = jax.grad(lambda slope: ((batch["x"] @ slope - batch["y"]) ** 2).mean())(slope)
        updates, opt_state = optimizer.update(gradient, opt_state, slope)
        return slope + updates, opt_state

    opt_state = optimizer.init(slope)
    for number in range(5):
        slope, opt_state = step(slope, opt_state, pick(data, 0, number))
    return slope, opt_state


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip(9.0), optax.apply_if_finite(optax.adam(0.1), 1)),
        optax.chain(optax.zero_nans(), optax.adam(0.1)),
        optax.MultiSteps(optax.adam(0.1), 2, should_skip_update_fn=optax.skip_not_finite),
    ],
    ids=["apply_if_finite", "zero_nans", "skip_not_finite"],
)
def test_an_optimizer_that_skips_a_bad_batch_keeps_its_member(optimizer):
    data = batches(members=2)
    data["y"][0, 1, 0] = np.nan
    start, state = trained(optimizer, data)
    assert state.alive.all()
    assert_close(state.member(0).slope[...], plain_loop(optimizer, start, data)[0])


def test_a_skipped_batch_leaves_the_statistics_finite_and_too_many_end_the_member():
    optimizer, data = optax.apply_if_finite(optax.sgd(0.01), 1), batches()
    data["x"][0, 1], data["x"][1, 1:3] = np.nan, np.nan
    source = BatchSource(lambda *_: data, 5, 5)
    state = fit_ensemble(fresh(optimizer=optimizer), loss, optimizer, source, epochs=1)
    assert state.alive.tolist() == [True, False, True, True]
    assert np.isfinite(state.member(0)(X)).all()
    assert np.isfinite(state.member(1)(X)).all()


@pytest.mark.parametrize("kind", [nnx.Param, Tied])
@pytest.mark.parametrize("validation", [None, HELD_OUT], ids=["last", "best"])
def test_a_schedule_free_optimizer_predicts_with_its_average(kind, validation, tmp_path):
    def make_module(rngs):
        return Line(rngs, kind)

    alone, data = schedule_free_adamw(0.3), batches(members=1)
    optimizer = optax.partition(
        {"own": alone, "rest": optax.sgd(1)}, lambda params: jax.tree.map(lambda _: "own", params)
    )
    start, state = trained(optimizer, data, make_module, validation=validation)
    slope, opt_state = plain_loop(alone, start, data)
    expected = X @ schedule_free_eval_params(opt_state, slope)
    assert np.abs(expected - X @ slope).max() > 0.01
    save_ensemble(state, tmp_path / "model")
    for each in (
        state,
        *(load_ensemble(tmp_path / "model", like) for like in (state, make_module)),
    ):
        assert_close(apply_ensemble(each, X)[0], expected, 1e-4)
        assert_close(each.member(0)(X), expected, 1e-4)
    if validation:
        assert_close(state.best_loss[0], np.mean((expected - HELD_OUT["y"]) ** 2), 1e-4)
