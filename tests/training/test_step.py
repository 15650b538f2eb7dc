import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxuq import Shared, Tied, apply_ensemble, init_ensemble, make_train_step
from jaxuq.training.layout import Layout
from jaxuq.training.optimizer import scheduled_adamw
from jaxuq.training.state import with_hyperparameters
from jaxuq.training.step import TrainSteps, UpdateRule
from tests.training.small import OPTIMIZER, assert_close, batches, fresh, loss, pick, rows

KEY = jax.random.key(0)
STEP = make_train_step(loss, OPTIMIZER)
STEPS = TrainSteps(UpdateRule(loss, OPTIMIZER))


def run(state, data):
    for index in range(data["x"].shape[1]):
        state, losses = STEP(state, pick(data, slice(None), index))
    return state, losses


def test_a_stacked_member_equals_that_member_trained_alone_by_plain_flax():
    data, state = batches(), fresh()
    alone = state.member(2)
    alone.train()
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
    state, losses = STEPS(fresh(), batches(), 3, Layout(chunk))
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
    state = with_hyperparameters(fresh(optimizer=ours), {"steps": 5, "learning_rate": 0.01})
    state, _ = TrainSteps(UpdateRule(loss, ours))(state, batches())
    expected, _ = TrainSteps(UpdateRule(loss, reference))(fresh(optimizer=reference), batches())
    assert_close(state.params, expected.params)


def linear(rngs):
    return nnx.Linear(3, 1, rngs=rngs)


def squares(module, batch, key):
    return (module(batch["x"])[:, 0] - batch["y"]) ** 2


def test_each_member_of_a_sweep_equals_a_lone_run_at_its_rate():
    optimizer = optax.chain(optax.clip(1.0), optax.inject_hyperparams(optax.adam)(1.0))
    rates = {"learning_rate": [0.001, 0.3]}
    state = init_ensemble(linear, optimizer, KEY, 2, hyperparameters=rates)
    state, _ = make_train_step(squares, optimizer, same_batch=True)(state, rows())
    for member, rate in enumerate(rates["learning_rate"]):
        plain = optax.chain(optax.clip(1.0), optax.adam(rate))
        step = make_train_step(squares, plain, same_batch=True)
        alone, _ = step(init_ensemble(linear, plain, KEY, 2), rows())
        assert_close(pick(state.params, member), pick(alone.params, member))


@pytest.mark.parametrize(
    ("optimizer", "values", "message"),
    [
        (optax.adam(0.1), [1, 2], "inject_hyperparams"),
        (optax.inject_hyperparams(optax.adam)(0.1), [1, 2, 3], "each of the 2 members"),
        (optax.inject_hyperparams(optax.adam)(optax.linear_schedule(1, 0, 9)), [1, 2], "schedule"),
    ],
)
def test_a_hyperparameter_that_would_not_apply_is_refused(optimizer, values, message):
    with pytest.raises(ValueError, match=message):
        init_ensemble(linear, optimizer, KEY, 2, hyperparameters={"learning_rate": values})


def test_aux_comes_back_for_each_member():
    def with_aux(module, batch, key):
        return squares(module, batch, key), {"largest": squares(module, batch, key).max()}

    state = init_ensemble(linear, OPTIMIZER, KEY, 3)
    expected = (apply_ensemble(state, rows()["x"])[..., 0] - rows()["y"]) ** 2
    step = make_train_step(with_aux, OPTIMIZER, has_aux=True, same_batch=True)
    state, (losses, aux) = step(state, rows())
    assert_close((losses, aux["largest"]), (expected.mean(1), expected.max(1)), 1e-4)
    with pytest.raises(ValueError, match="has_aux=True"):
        make_train_step(with_aux, OPTIMIZER, same_batch=True)(state, rows())


def test_a_loss_of_every_row_against_every_row_is_refused_but_many_outputs_are_not():
    def broadcast(module, batch, key):
        return (module(batch["x"]) - batch["y"]) ** 2

    with pytest.raises(ValueError, match=r"one value a row.*\(3, 3\)"):
        make_train_step(broadcast, OPTIMIZER, same_batch=True)(
            init_ensemble(linear, OPTIMIZER, KEY), rows(3)
        )
    with pytest.raises(ValueError, match="one value a row"):
        make_train_step(lambda module, _, key: broadcast(module, rows(3), key), OPTIMIZER)(
            init_ensemble(linear, OPTIMIZER, KEY), None
        )
    square = init_ensemble(lambda rngs: nnx.Linear(3, 3, rngs=rngs), OPTIMIZER, KEY)
    step = make_train_step(lambda module, x, key: (module(x) - x) ** 2, OPTIMIZER, same_batch=True)
    assert np.isfinite(step(square, rows(3)["x"])[1]).all()


def test_coupled_members_descend_the_sum_of_their_losses():
    def of_the_mean(module, batch, key):
        return (jax.lax.pmean(module(batch["x"])[:, 0], "member") - batch["y"]) ** 2

    def total(kernels):
        return 3 * jnp.mean(((rows()["x"] @ kernels)[..., 0].mean(0) - rows()["y"]) ** 2)

    state = init_ensemble(linear, optax.sgd(0.1), KEY, 3)
    kernels = np.array(state.params["kernel"][...])
    # Chunks would cut the members apart, so they are overruled.
    steps = TrainSteps(UpdateRule(of_the_mean, optax.sgd(0.1)))
    stacked = jax.tree.map(lambda leaf: np.stack([leaf[None]] * 3), rows())
    state, _ = steps(state, stacked, layout=Layout(chunk=1))
    assert_close(state.params["kernel"], kernels - 0.1 * jax.grad(total)(kernels))


class Scaled(nnx.Module):
    def __init__(self, rngs):
        self.frozen = Shared(jax.random.normal(rngs.params(), (3, 3)))
        self.tied = Tied(jax.random.normal(rngs.params(), (3, 1)))
        self.own = nnx.Param(jax.random.normal(rngs.params(), ()))

    def __call__(self, x):
        return self.own[...] * x @ self.frozen[...] @ self.tied[...]


def test_tied_weights_follow_the_living_members_mean_gradient_and_shared_ones_stay():
    state = init_ensemble(Scaled, optax.sgd(0.01), KEY, 4)
    frozen, tied = np.array(state.shared["frozen"][...]), np.array(state.tied["tied"][...])
    assert (frozen.shape, tied.shape) == ((3, 3), (3, 1))
    data = pick(batches(), slice(None), 0)
    data["y"][1, 0] = np.nan
    gradient = nnx.grad(lambda module, batch: squares(module, batch, None).mean())
    each = [gradient(state.member(m), pick(data, m))["tied"][...] for m in (0, 2, 3)]
    state, _ = make_train_step(squares, optax.sgd(0.01))(state, data)
    assert state.alive.tolist() == [True, False, True, True]
    assert_close(state.member(3).tied[...], tied - 0.01 * np.mean(each, axis=0))
    assert_close(state.shared["frozen"], frozen, atol=0)


@pytest.mark.parametrize("key", [0, jax.random.key(0)])
def test_an_optimizers_noise_differs_between_members(key):
    noisy = optax.chain(optax.add_noise(1.0, 0.0, key), optax.sgd(1.0))
    step = make_train_step(lambda module, x, key: 0 * module(x)[:, 0], noisy, same_batch=True)
    state, _ = step(init_ensemble(linear, noisy, KEY, 4), rows()["x"])
    assert len(set(state.params["bias"][...].ravel().tolist())) == 4


@pytest.mark.parametrize("optimizer", [optax.lbfgs(), optax.polyak_sgd()])
def test_optimizers_that_read_the_loss_reach_the_least_squares_solution(optimizer):
    state = init_ensemble(linear, optimizer, KEY, 2)
    step = make_train_step(squares, optimizer, same_batch=True)
    for _ in range(25):
        state, _ = step(state, rows())
    assert_close(state.params["kernel"], np.ones((2, 3, 1)), atol=0.01)
