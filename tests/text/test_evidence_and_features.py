"""What a head may read beside the pooled vector, and a start of each member's own."""

import jax
import numpy as np
import pytest
from flax import nnx
from jax.tree_util import Partial

from jaxuq import InputError, text
from tests.text.small import EXACT, NEW, TEXTS

MIXED = ["", "sun", *NEW[:3], " ".join(NEW[:15])]
REFERENCES = ["vapour rises"] * len(TEXTS)
NUMBERS = np.random.default_rng(0).normal(size=(len(TEXTS), 2)).astype(np.float32)


class Head(nnx.Module):
    def __init__(self, mark, width, rngs):
        self.mark = nnx.Variable(mark)
        self.linear = nnx.Linear(width, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, vectors):
        return self.linear(vectors)[:, 0]


def squared(outputs, targets):
    return (outputs - targets) ** 2


def encode(backbone, texts):
    numbers = NUMBERS[: len(texts)]
    encoded = text.encode(backbone, texts, REFERENCES[: len(texts)], window=64)
    return encoded.with_features(numbers, numbers[:, :1] > 0)


@pytest.fixture(scope="module")
def wide(backbone):
    return backbone.with_design(evidence=5, features=3)


@pytest.fixture(scope="module")
def trained(wide):
    heads = [Partial(Head, np.float32([number])) for number in (7, 8)]
    settings = {"members": 2, "epochs": 25, "head_learning_rate": 0.03, "options": EXACT}
    return text.fit(wide, heads, squared, encode(wide, TEXTS), NUMBERS[:, 1], **settings)


def test_evidence_is_the_strongest_response_in_any_window_and_none_in_the_reference(wide, trained):
    encoded, kernels = encode(wide, MIXED), trained.params["pooling"]["kernel"][...]
    found, windows = text.embed(trained, encoded), encoded.windows
    assert windows.counts.max() > 1
    tokens = encoded.hidden / np.sqrt(np.mean(encoded.hidden**2, axis=1, keepdims=True))
    responses = np.where(windows.types[:, None] == 0, tokens @ kernels - 0.5, -np.inf)
    expected = np.maximum.reduceat(responses, windows.answer_starts[:-1], axis=1)
    np.testing.assert_allclose(found[..., 32:37], expected, atol=1e-5)
    np.testing.assert_array_equal(found[1, :, 37:], np.hstack(encoded.features))


def test_a_head_learns_from_features_and_reads_them_in_every_way(wide, trained, tmp_path):
    encoded = encode(wide, TEXTS[:20])
    found = text.apply(trained, encoded)
    assert np.abs(found - NUMBERS[:20, 1]).mean() < 0.2
    batch = text.pack(trained, TEXTS[:20], REFERENCES[:20]).replace(features=encoded.features)
    np.testing.assert_allclose(text.forward(trained, batch), found, atol=1e-4)
    text.save(trained, tmp_path / "model")
    loaded = text.load(tmp_path / "model", Partial(Head, np.zeros(1, np.float32)))
    np.testing.assert_allclose(
        text.apply(loaded, encoded, rows=[3, 1]), found[:, [3, 1]], atol=1e-5
    )


def test_each_member_starts_from_its_own_arrays(wide, trained):
    assert jax.tree.leaves(trained.buffers)[0].tolist() == [[7], [8]]
    unequal = [Partial(Head, np.zeros(size)) for size in (1, 2)]
    with pytest.raises(InputError, match="same shapes"):
        text.fit(wide, unequal, squared, encode(wide, TEXTS), NUMBERS[:, 1], members=2)


def test_missing_or_faulty_features_are_refused(wide, trained):
    with pytest.raises(InputError, match=r"features=3.* comes with 0"):
        text.apply(trained, TEXTS[:2], REFERENCES[:2])
    with pytest.raises(InputError, match="for 2 texts"):
        encode(wide, TEXTS[:2]).with_features(NUMBERS)
    with pytest.raises(InputError, match="NaN"):
        encode(wide, TEXTS[:2]).with_features(np.full((2, 3), np.nan))
