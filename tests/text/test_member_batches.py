import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuq import text
from jaxuq.bench.workload import as_texts, random_answers, random_backbone
from tests.text.small import uneven_answers
from tests.tiny import answers

TEXTS, TARGETS = uneven_answers(100)
ROWS = [np.arange(100), np.arange(0, 100, 2)]


@pytest.fixture(scope="module")
def whole(tiny_encoder):
    return text.load_backbone(tiny_encoder)


@pytest.fixture(scope="module")
def encoded(whole):
    return text.encode(whole, TEXTS, batch_size=8, window=24)


def answers_read(batches, member, epoch):
    steps = batches.steps(epoch, range(batches.steps_per_epoch[member]))
    return steps.targets["number"][member][steps.real[member]].tolist()


@pytest.mark.parametrize("fill", [False, True])
def test_an_epoch_reads_a_members_own_rows_in_an_order_that_its_seed_fixes(encoded, fill):
    first, again, other = (
        text.MemberBatches(encoded, TARGETS, ROWS, seed, fill=fill) for seed in (0, 0, 1)
    )
    assert answers_read(first, 0, 0) != answers_read(first, 0, 1) == answers_read(again, 0, 1)
    assert answers_read(first, 0, 1) != answers_read(other, 0, 1)
    for member, rows in enumerate(ROWS):
        read = answers_read(first, member, 0)
        assert set(read) <= set(rows)
        assert 0.9 * len(rows) <= len(set(read)) <= len(read) <= 1.2 * len(rows)


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_an_answers_windows_add_up_to_it_and_to_its_own_target(encoded, seed, fill):
    batches = text.MemberBatches(encoded, TARGETS, ROWS[:1], seed, fill=fill, row_multiple=4)
    lengths = encoded.windows.answer_lengths
    for step, stacked in enumerate(batches.epoch(0)):
        batch = jax.tree.map(lambda leaf: leaf[0], stacked)
        assert len(batch.segments) % 4 == 0
        assert not batch.segments[batches.rows_of(0, [step]) :].any()
        places = len(batch.real)
        shares = np.bincount(batch.owners.ravel(), batch.shares.ravel(), places)
        np.testing.assert_allclose(shares, batch.real, atol=1e-6)
        rows, tokens = np.nonzero(batch.segments)
        owners = batch.owners[rows, batch.segments[rows, tokens] - 1]
        expected = np.where(batch.real, lengths[batch.targets["number"]], 0)
        np.testing.assert_array_equal(np.bincount(owners, minlength=places), expected)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.integers(0, 30) | st.sampled_from([70, 400]), min_size=1, max_size=70),
    st.sampled_from([1, 2, 5, 16, 100]),
)
def test_an_epoch_reads_every_text_once_and_whole_in_steps_of_batch_size(whole, words, size):
    encoded, count = text.encode(whole, ["sun " * n for n in words], window=32), len(words)
    batches = text.MemberBatches(encoded, np.arange(count), [range(count)], batch_size=size)
    steps = list(batches.epoch(1))
    assert len(steps) == -(-count // size)
    sizes = [int(batch.real.sum()) for batch in steps]
    assert max(sizes) <= min(size, min(sizes) + 1)
    assert sorted(np.concatenate([b.targets[b.real] for b in steps])) == list(range(count))
    assert sum((batch.segments > 0).sum() for batch in steps) == len(encoded.windows.tokens)


def test_one_long_text_enlarges_one_step_an_epoch_for_all_members_together(whole):
    short = answers(160)[0]
    plain, with_long = (
        text.MemberBatches(text.encode(whole, texts), None, [range(160)] * 3)
        for texts in (short, [" ".join(short[:100]), *short[1:]])
    )
    assert with_long.steps_per_epoch.tolist() == plain.steps_per_epoch.tolist() == [10] * 3
    tokens = sorted(batch.segments[0].size for batch in with_long.epoch(0))
    assert tokens[-1] > 1000
    assert tokens[-2] < 1.3 * plain.shape.rows * plain.shape.length


def test_steps_of_realistic_answers_fill_their_rows_and_share_one_shape():
    backbone, texts = random_backbone("tiny", "paper"), as_texts(random_answers(1600, 128).answers)
    encoded = text.encode(backbone, texts)
    batches = text.MemberBatches(encoded, None, [range(1600)])
    assert batches.rows_of(0, range(100)) == batches.shape.rows
    assert len(encoded.windows.tokens) / (100 * batches.shape.rows * batches.shape.length) > 0.92


def test_a_members_batches_do_not_depend_on_the_others_rows(encoded):
    longest = np.argsort(encoded.lengths)[-30:]
    alone, together = (
        text.MemberBatches(encoded, None, rows, [3] * len(rows))
        for rows in (ROWS[1:], [ROWS[1], longest])
    )
    assert together.shape.rows > alone.shape.rows
    assert together.shape.length == alone.shape.length
    assert together.packed(0, 2) == alone.packed(0, 2)
