import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxuq import (
    InputError,
    apply_ensemble,
    fit_ensemble,
    init_ensemble,
    load_ensemble,
    make_train_step,
    save_ensemble,
)
from tests.training.small import OPTIMIZER, assert_close, batches, fresh, loss, pick, rows

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KEY, X = jax.random.key(0), rows(9)["x"]
STEP = make_train_step(loss, OPTIMIZER)


def test_a_member_gives_what_the_ensemble_gives_and_a_missing_one_is_refused():
    state, _ = STEP(fresh(), pick(batches(), slice(None), 0))
    assert_close(state.member(2)(X), apply_ensemble(state, X)[2])
    assert_close(state.member(-1)(X), jax.jit(apply_ensemble)(state, X)[3])
    with pytest.raises(IndexError, match="no member 99"):
        state.member(99)


def test_a_diverged_member_gives_nan_and_can_be_left_out():
    data = pick(batches(), slice(None), 0)
    data["y"][1] = np.nan
    state, _ = STEP(fresh(), data)
    with pytest.warns(UserWarning, match=r"\[1\] diverged"):
        whole = apply_ensemble(state, X)
    assert_close(apply_ensemble(state.living(), X), whole[np.array([0, 2, 3])])
    for outputs in (whole, jax.jit(apply_ensemble)(state, X)):
        assert np.isnan(outputs).mean(axis=1).tolist() == [0, 1, 0, 0]


def test_a_diverged_members_whole_numbers_are_refused():
    class Choice(nnx.Linear):
        def __call__(self, x):
            return super().__call__(x).argmax(-1)

    state = init_ensemble(lambda rngs: Choice(3, 2, rngs=rngs), None, KEY, 2)
    with pytest.raises(InputError, match=r"\[0\] diverged.*living"):
        apply_ensemble(state.replace(alive=np.array([False, True])), X)


def test_identical_members_are_warned_of():
    state = init_ensemble(lambda rngs: nnx.Linear(3, 1, rngs=nnx.Rngs(0)), OPTIMIZER, KEY)
    with pytest.warns(UserWarning, match="identical"):
        apply_ensemble(state, X)


def test_keys_further_arguments_and_flags_reach_the_members():
    class Noisy(nnx.Module):
        def __init__(self, rngs):
            self.linear = nnx.Linear(3, 1, rngs=rngs)

        def __call__(self, x, shift, *, doubled, key=None):
            noise = 0 if key is None else jax.random.normal(key)
            return (2 if doubled else 1) * self.linear(x) + shift + noise

    state = init_ensemble(Noisy, OPTIMIZER, KEY, 3)
    plain = apply_ensemble(state, X, 0.0, doubled=False)
    assert_close(apply_ensemble(state, X, jnp.ones(1), doubled=True), 2 * plain + 1)
    noise = (apply_ensemble(state, X, 0.0, doubled=False, key=KEY) - plain)[:, 0, 0]
    assert len(set(noise.round(3).tolist())) == 3


def test_a_key_turns_stored_dropout_on():
    first, again, other = (apply_ensemble(fresh(), X, key=jax.random.key(n)) for n in (0, 0, 1))
    assert_close(first, again, atol=0)
    assert not np.allclose(first, other)


class LinenNetwork(linen.Module):
    @linen.compact
    def __call__(self, x, train=True):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.5)(linen.Dense(8)(x))
        return linen.Dense(1)(linen.Dropout(0.3, deterministic=not train)(x))[:, 0]


def test_a_linen_module_trains_its_statistics_and_its_dropout_is_never_left_on_in_silence():
    def make_module(rngs):
        return nnx.bridge.ToNNX(LinenNetwork(), rngs=rngs).lazy_init(X)

    def linen_loss(module, batch, key):
        return (module(batch["x"], mutable=["batch_stats"]) - batch["y"]) ** 2

    optimizer = optax.adam(0.03)
    state = init_ensemble(make_module, optimizer, KEY, 2)
    state = fit_ensemble(state, linen_loss, optimizer, rows(256), epochs=20)
    assert np.abs(apply_ensemble(state, X, train=False) - X.sum(1)).mean() < 0.4
    with pytest.raises(InputError, match="train=False"):
        apply_ensemble(state, X, mutable=["batch_stats"])


def test_what_builds_no_nnx_module_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="ToNNX"):
        init_ensemble(lambda rngs: LinenNetwork(), OPTIMIZER, KEY)
    with pytest.raises(TypeError, match="must be a function"):
        init_ensemble(nnx.Linear(3, 1, rngs=nnx.Rngs(0)), OPTIMIZER, KEY)


def test_a_saved_ensemble_goes_on_as_the_original_and_another_structure_is_refused(tmp_path):
    data = pick(batches(), slice(None), 0)
    state, _ = STEP(fresh(), data)
    save_ensemble(state, tmp_path / "saved")
    loaded = load_ensemble(tmp_path / "saved", like=fresh())
    assert_close(STEP(loaded, data)[0].params, STEP(state, data)[0].params, atol=0)
    with pytest.raises(InputError, match=r"like does not match.*\[4\] there, and .*\[2\] here"):
        load_ensemble(tmp_path / "saved", like=fresh(2))
