import jax
import numpy as np
import pytest

from jaxuq import text
from tests.text.small import uneven_answers

TEXTS, TARGETS = uneven_answers(100)
ROWS = [np.arange(100), np.arange(0, 100, 2)]


@pytest.fixture(scope="module")
def encoded(tiny_encoder):
    return text.encode(text.load_backbone(tiny_encoder), TEXTS, batch_size=8, window=24)


def answers_read(batches, member, epoch):
    steps = batches.steps(epoch, range(batches.steps_per_epoch[member]))
    return steps.targets["number"][member][steps.real[member]].tolist()


def test_an_epoch_reads_a_members_own_rows_in_an_order_that_its_seed_fixes(encoded):
    first, again, other = (text.MemberBatches(encoded, TARGETS, ROWS, seed) for seed in (0, 0, 1))
    assert answers_read(first, 0, 0) != answers_read(first, 0, 1) == answers_read(again, 0, 1)
    assert answers_read(first, 0, 1) != answers_read(other, 0, 1)
    for member, rows in enumerate(ROWS):
        read = answers_read(first, member, 0)
        assert set(read) <= set(rows)
        assert 0.9 * len(rows) <= len(set(read)) <= len(read) <= 1.2 * len(rows)


@pytest.mark.parametrize("seed", range(3))
def test_an_answers_windows_add_up_to_it_and_to_its_own_target(encoded, seed):
    batches = text.MemberBatches(encoded, TARGETS, ROWS[:1], seed, row_multiple=4)
    lengths = encoded.windows.answer_lengths
    for stacked in batches.epoch(0):
        batch = jax.tree.map(lambda leaf: leaf[0], stacked)
        assert len(batch.segments) % 4 == 0
        assert not batch.segments[encoded.geometry.rows :].any()
        places = len(batch.real)
        shares = np.bincount(batch.owners.ravel(), batch.shares.ravel(), places)
        np.testing.assert_allclose(shares, batch.real, atol=1e-6)
        rows, tokens = np.nonzero(batch.segments)
        owners = batch.owners[rows, batch.segments[rows, tokens] - 1]
        expected = np.where(batch.real, lengths[batch.targets["number"]], 0)
        np.testing.assert_array_equal(np.bincount(owners, minlength=places), expected)
