import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxuq import InputError, apply_ensemble, init_ensemble, make_train_step
from jaxuq.training.checkpoint import Checkpoint
from jaxuq.training.layout import Layout
from jaxuq.training.loop import Plan, train
from jaxuq.training.optimizer import scheduled_adamw, with_schedule
from jaxuq.training.step import make_train_steps

OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(0.01))


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(3, 8, rngs=rngs)
        self.norm = nnx.BatchNorm(8, use_bias=False, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.last = nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(self.norm(jnp.tanh(self.first(x)))))[:, 0]


def loss(module, batch, key):
    return (module(batch["x"]) - batch["y"]) ** 2


def fresh(members=4, optimizer=OPTIMIZER):
    return init_ensemble(Network, optimizer, jax.random.key(0), members=members)


def batches(seed=0, members=4, steps=5):
    x = np.random.default_rng(seed).normal(size=(members, steps, 16, 3)).astype(np.float32)
    return {"x": x, "y": x.sum(-1)}


def pick(tree, *index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def assert_close(a, b, atol=1e-5):
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_allclose(left, right, atol=atol, rtol=0)


STEP = make_train_step(loss, OPTIMIZER)
STEPS = make_train_steps(loss, OPTIMIZER)


def run(state, data):
    for index in range(data["x"].shape[1]):
        state, losses = STEP(state, pick(data, slice(None), index))
    return state, losses


def test_a_stacked_member_equals_that_member_trained_alone_by_plain_flax():
    data, state = batches(), fresh()
    alone = state.member(2)
    optimizer = nnx.Optimizer(alone, OPTIMIZER, wrt=nnx.Param)
    gradients = nnx.jit(nnx.grad(lambda module, batch: loss(module, batch, None).mean()))
    for index in range(5):
        optimizer.update(alone, gradients(alone, pick(data, 2, index)))
    state, _ = run(state, data)
    assert_close(nnx.state(alone, nnx.Param), pick(state.params, 2))
    alone.eval()
    assert_close(alone(data["x"][0, 0]), apply_ensemble(state, data["x"][0, 0])[2])


def test_members_differ_and_a_larger_ensemble_extends_a_smaller_one():
    small, large = fresh(2), fresh(4)
    assert_close(small.params, pick(large.params, slice(2)), atol=0)
    assert len({float(k.sum()) for k in large.params["first"]["kernel"][...]}) == 4


def test_the_state_is_donated():
    state = fresh()
    run(state, batches(steps=1))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state.params))


def test_keys_differ_between_steps_and_members():
    step = make_train_step(lambda module, batch, key: jax.random.uniform(key, (1,)), OPTIMIZER)
    state, first = step(fresh(), np.zeros(4))
    state, second = step(state, np.zeros(4))
    assert len({*first.tolist(), *second.tolist()}) == 8


def test_one_members_nan_leaves_the_others_untouched():
    data = batches()
    clean, _ = run(fresh(), data)
    before, _ = run(fresh(), pick(data, slice(None), slice(2)))
    data["y"][1, 2, 0] = np.nan
    state, _ = run(fresh(), data)
    assert state.alive.tolist() == [True, False, True, True]
    others = np.array([0, 2, 3])
    assert_close(pick(state.params, others), pick(clean.params, others), atol=0)
    assert_close(
        pick((state.params, state.opt_state), 1), pick((before.params, before.opt_state), 1)
    )


@pytest.mark.parametrize("chunk", [None, 1, 2])
def test_chunks_and_many_steps_a_call_change_nothing(chunk):
    expected, last = run(fresh(), pick(batches(), slice(None), slice(3)))
    state, losses = make_train_steps(loss, OPTIMIZER, layout=Layout(chunk))(fresh(), batches(), 3)
    assert_close(state.params, expected.params)
    assert_close(losses[:, 2], last)


def test_batches_without_a_member_axis_are_refused():
    with pytest.raises(ValueError, match="4 members on axis 0"):
        STEP(fresh(), pick(batches(), 0, 0))


def test_a_penalty_is_added_to_the_mean_loss():
    batch = pick(batches(), slice(None), 0)
    _, plain = STEP(fresh(), batch)
    _, penalised = make_train_step(loss, OPTIMIZER, penalty=lambda module: 3.0)(fresh(), batch)
    assert_close(penalised, plain + 3)


def test_the_scheduled_optimizer_is_optax_adamw_with_a_triangular_rate():
    rates = jnp.array([0.5, 1, 1, 2 / 3, 1 / 3]) * 0.01
    reference = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(
            lambda count: rates[count],
            weight_decay=0.5,
            mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim == 2, params),
        ),
    )
    ours = scheduled_adamw(warmup=0.4, weight_decay=0.5)
    state = with_schedule(fresh(optimizer=ours), steps=5, learning_rate=0.01)
    state, _ = make_train_steps(loss, ours)(state, batches())
    expected, _ = make_train_steps(loss, reference)(fresh(optimizer=reference), batches())
    assert_close(state.params, expected.params)


def test_each_member_keeps_its_best_epoch_and_stops_when_stale():
    scripted = iter([[1, 3, 3, 1], [2, 2, 1, 2], [3, 1, 2, 3], [3, 2, 3, 3]])
    seen = []

    def validate(state):
        seen.append(jax.tree.map(np.array, state.params))
        return next(scripted)

    plan = Plan(epochs=4, steps_per_epoch=5, steps_per_call=5, patience=2)
    state = train(fresh(), STEPS, lambda epoch, first: batches(epoch), plan, validate=validate)
    for member, epoch in enumerate([0, 2, 1, 0]):
        assert_close(pick(state.params, member), pick(seen[epoch], member), atol=0)
    assert state.step.tolist() == [15, 20, 20, 15]


def test_a_dead_member_is_reported(caplog):
    data = batches()
    data["y"][1, 2] = np.inf
    with caplog.at_level(logging.WARNING):
        train(fresh(), STEPS, lambda *_: data, Plan(1, 5, 5))
    assert "Member 2 stopped at step 3" in caplog.text
    data["y"][:] = np.nan
    with pytest.raises(InputError, match="Every member"):
        train(fresh(), STEPS, lambda *_: data, Plan(1, 5, 5))


def test_a_resumed_run_equals_an_unbroken_one_and_refuses_another_run(tmp_path):
    plan, checkpoint = Plan(3, 7, 5), Checkpoint(tmp_path / "state", "run", seconds=0)

    def source(epoch, first):
        return batches(10 * epoch + first)

    def failing(epoch, first):
        if (epoch, first) == (1, 5):
            raise KeyboardInterrupt
        return source(epoch, first)

    with pytest.raises(KeyboardInterrupt):
        train(fresh(), STEPS, failing, plan, checkpoint=checkpoint)
    assert checkpoint.restore(fresh())[1] == 12
    resumed = train(fresh(), STEPS, source, plan, checkpoint=checkpoint)
    assert_close(resumed.params, train(fresh(), STEPS, source, plan).params, atol=0)
    with pytest.raises(InputError, match="other data or settings"):
        train(fresh(), STEPS, source, plan, checkpoint=Checkpoint(checkpoint.path, "another"))
