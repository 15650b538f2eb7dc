"""`pack` and `forward` under JAX's transforms, and poolings and heads of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxuq import InputError, load_encoder, text
from tests.text.small import EXACT, NEW, NO_DROPOUT, TARGETS, TEXTS, loss, make_head, uneven_answers
from tests.tiny import write_encoder

# From an empty text to one of three windows.
MIXED = [*uneven_answers(5)[0], " ".join(NEW[:15])]


@pytest.fixture(scope="module")
def batch(ensemble):
    return text.pack(ensemble, MIXED)


@jax.jit
def total(ensemble, batch):
    return jnp.square(text.forward(ensemble, batch)).sum()


slopes_of = jax.jit(jax.grad(total))


def test_forward_a_member_and_the_head_on_embed_all_give_what_apply_gives(ensemble, batch):
    expected = text.apply(ensemble, MIXED)
    np.testing.assert_allclose(text.forward(ensemble, batch), expected, atol=1e-5)
    member = ensemble.member(1)
    np.testing.assert_allclose(nnx.jit(lambda m: m(batch))(member), expected[1], atol=1e-5)
    np.testing.assert_allclose(member.head(text.embed(ensemble, MIXED)[1]), expected[1], atol=1e-5)
    with pytest.raises(IndexError, match="0 to 1"):
        ensemble.member(2)


def test_an_ensemble_is_a_pytree_whose_leaves_decide_its_outputs(ensemble, batch, tmp_path):
    halved = jax.tree.map(lambda leaf: leaf / 2, ensemble)
    expected = text.forward(halved, batch)
    assert np.abs(expected - text.forward(ensemble, batch)).mean() > 0.1
    np.testing.assert_array_equal(halved.history.loss, ensemble.history.loss)
    text.save(halved, tmp_path / "model")
    loaded = text.load(tmp_path / "model", make_head)
    np.testing.assert_allclose(text.apply(loaded, MIXED), expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.history.loss, ensemble.history.loss)
    with pytest.raises(InputError, match="2 members on axis 0"):
        ensemble.replace(params=jax.tree.map(lambda leaf: leaf.mean(0), ensemble.params))


def test_gradients_for_the_weights_and_the_embeddings_match_differences(ensemble, batch):
    generator, step = np.random.default_rng(0), 1e-3
    direction = jax.tree.map(lambda w: generator.normal(size=w.shape).astype("f"), ensemble.params)
    moved = [optax.tree.add_scale(ensemble.params, size, direction) for size in (step, -step)]
    above, below = (total(ensemble.replace(params=params), batch) for params in moved)
    slope = optax.tree.vdot(slopes_of(ensemble, batch).params, direction)
    np.testing.assert_allclose(slope, (above - below) / (2 * step), rtol=0.02)

    def of_embeddings(embeddings):
        return total(ensemble, batch.replace(embeddings=embeddings))

    embeddings = text.input_embeddings(ensemble, batch)
    np.testing.assert_allclose(of_embeddings(embeddings), total(ensemble, batch), rtol=1e-5)
    slopes = jax.jit(jax.grad(of_embeddings))(embeddings)
    assert not slopes[batch.segments == 0].any()
    push = 10 * step * slopes / jnp.linalg.norm(slopes)
    change = of_embeddings(embeddings + push) - of_embeddings(embeddings - push)
    np.testing.assert_allclose(change, 2 * jnp.vdot(slopes, push), rtol=0.02)


def test_per_example_gradients_add_up_to_the_batchs(ensemble, batch):
    singles = [text.pack(ensemble, [one], rows=3) for one in MIXED]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *singles)
    each = jax.jit(jax.vmap(lambda single: slopes_of(ensemble, single).params))(stacked)
    for own, whole in zip(
        *map(jax.tree.leaves, (each, slopes_of(ensemble, batch).params)), strict=True
    ):
        np.testing.assert_allclose(own.sum(axis=0), whole, atol=1e-3, rtol=1e-3)
    with pytest.raises(InputError, match="rows must be a whole number from 3"):
        text.pack(ensemble, MIXED[-1:], rows=2)


class Evidence(text.Pooling):
    def __init__(self, width, rngs):
        self.linear = nnx.Linear(width, 5, rngs=rngs)

    def __call__(self, hidden, windows, count):
        return jax.ops.segment_max(self.linear(hidden), windows, count)

    def join(self, vectors, shares, texts, count):
        return jax.ops.segment_max(vectors, texts, count)


class Noisy(nnx.Module):
    """One dropout has a stream of its own, and the other is handed one."""

    def __init__(self, width, rngs):
        self.own, self.handed = nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5)
        self.last = make_head(width, rngs)

    def __call__(self, vectors, rngs=None):
        first, second = self.last(self.own(vectors)), self.last(self.handed(vectors, rngs=rngs))
        return jnp.stack([first[:, 0], second[:, 0]], axis=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("quiet"), sizes=NO_DROPOUT)


@pytest.fixture(scope="module")
def own(folder):
    backbone = text.load_backbone(folder, trained_layers=0, pooling=Evidence)
    return text.fit(backbone, Noisy, loss, TEXTS, TARGETS, members=2, epochs=3, options=EXACT)


def test_a_pooling_with_weights_trains_sees_every_token_and_is_saved(own, folder, tmp_path):
    assert own.history.alive.all()
    linear = own.member(1).pooling.linear
    assert linear.bias[...].all()
    encoder, tokenizer = load_encoder(folder)
    words = MIXED[-1].split()
    windows = [" ".join(words[first : first + 62]) for first in range(0, 150, 62)]
    inputs = tokenizer(windows, padding=True, return_tensors="np")
    hidden = nnx.jit(lambda module: module(**inputs))(encoder)[inputs["attention_mask"] > 0]
    np.testing.assert_allclose(text.embed(own, MIXED)[1, -1], linear(hidden).max(0), atol=1e-4)

    text.save(own, tmp_path / "model")
    loaded = text.load(tmp_path / "model", Noisy, pooling=Evidence)
    np.testing.assert_array_equal(text.apply(loaded, MIXED), text.apply(own, MIXED))

    class Summed(Evidence):
        def __call__(self, hidden, windows, count):
            return jax.ops.segment_sum(self.linear(hidden), windows, count)

    for pooling in (None, Summed):
        with pytest.raises(InputError, match="pooling"):
            text.load(tmp_path / "model", Noisy, pooling=pooling)


def test_samples_turn_a_heads_own_dropout_on(own):
    plain, batch = text.apply(own, MIXED), text.pack(own, MIXED)
    by_seed = [text.apply(own, MIXED, dropout_seed=seed) for seed in (0, 0, 1)]
    by_key = [text.forward(own, batch, jax.random.key(seed)) for seed in (0, 0, 1)]
    for first, again, other in (by_seed, by_key):
        np.testing.assert_array_equal(first, again)
        assert (np.abs(first - other).mean(axis=1) > 0.01).all()
    np.testing.assert_array_equal(text.apply(own, MIXED), plain)
    twins = text.apply(own.take([0, 0]), MIXED, dropout_seed=0)
    assert np.abs(twins[0] - twins[1]).mean() > 0.01
    backwards = text.apply(own, MIXED[:0:-1], dropout_seed=0)
    np.testing.assert_allclose(backwards, by_seed[0][:, :0:-1], atol=1e-5)
