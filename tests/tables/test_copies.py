"""Copies of a record never straddle a split, and alike answers are no copies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuq.core.errors import InputError
from jaxuq.tables.copies import find_originals, student_ids
from jaxuq.tables.splits import Records, split_records, split_rows
from jaxuq.tables.tables import Table
from jaxuq.tables.trained_rows import TrainedRows

SHARES = {"calibration": 0.2, "validation": 0.1, "seed": 0}


def short_answers(rows, seed, kinds=2000):
    """A few popular answers and many rare ones, as on a real exam."""
    weights = 1 / np.arange(1, kinds + 1)
    drawn = np.random.default_rng(seed).choice(kinds, rows, p=weights / weights.sum())
    return np.array([f"word {number}" for number in drawn])


def originals(texts, students=None):
    return find_originals(list(texts), np.full(len(texts), ""), np.zeros((len(texts), 1)), students)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(20, 400), st.sampled_from([2, 10, 40, 2000]), st.integers(0, 1000))
def test_alike_answers_are_split_as_any_rows_are(rows, kinds, seed):
    found = originals(short_answers(rows, seed, kinds))
    np.testing.assert_array_equal(found, np.arange(rows))
    strata = np.arange(rows) % 3
    split = split_records(strata, Records(found, np.zeros(rows, bool)), **SHARES)
    for part, expected in zip(split, split_rows(strata, **SHARES), strict=True):
        np.testing.assert_array_equal(part, expected)


ROWS = np.arange(100)
LAYOUTS = {
    "pasted twice": np.tile(ROWS, 2),
    "pasted five times": np.tile(ROWS, 5),
    "partly pasted": np.r_[ROWS, ROWS[40:60]],
    "three raters": np.repeat(ROWS, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_in_one_part_and_calibrate_once(layout, has_ids, seed):
    student = LAYOUTS[layout]
    found = originals(short_answers(100, seed)[student], list(map(str, student)) * has_ids or None)
    records = Records(found, np.zeros(len(student), bool))
    parts = [student[part] for part in split_records(np.zeros(len(student)), records, **SHARES)]
    assert sum(len(set(part)) for part in parts) == len(set(np.concatenate(parts))) == 100
    assert len(parts[2]) == len(set(parts[2])) == 20


def test_shuffled_copies_and_one_long_copy_are_found():
    student = np.random.default_rng(0).permutation(np.tile(ROWS, 2))
    found = originals([f"answer {number}" for number in student])
    assert (len(set(found)), (student[found] == student).all()) == (100, True)
    essay = "The can cools the air. " * 6
    assert originals([essay, "dew", "dew", essay.upper()]).tolist() == [0, 1, 2, 0]


def test_chosen_rows_never_calibrate():
    split = split_records(np.zeros(100), Records(ROWS, ROWS >= 50), **SHARES)
    assert (len(split.calibration), split.calibration.max() < 50) == (10, True)


def test_the_students_column_is_not_the_class_the_rater_or_the_row():
    student = np.repeat(np.arange(20), 2)
    columns = {"id": range(40), "class_id": student // 5, "rater id": [1, 2] * 20, "Name": student}
    texts = [f"answer {number}" for number in student]
    found = student_ids(Table.from_columns(columns), texts, np.full(40, ""))
    assert found == list(map(str, student))


@pytest.mark.parametrize("kinds", [12, 2000])
def test_training_rows_are_told_from_new_students_with_the_same_answers(kinds):
    texts, questions, ids = (
        short_answers(200, 0, kinds),
        np.full(200, ""),
        list(map(str, range(200))),
    )
    trained = TrainedRows.of(texts, questions, ids, np.arange(200) % 5 > 0, np.ones(200, bool))
    for seed in range(1, 30):  # The ids start again, as they may each year.
        assert trained.check(short_answers(200, seed, kinds), questions, ids).mean() <= 0.03
    mixed = np.random.default_rng(0).permutation(200)
    half = np.r_[texts[:100], short_answers(100, 1, kinds)]
    for sample, students in ((texts, None), (texts[mixed], list(map(str, mixed))), (half, ids)):
        with pytest.raises(InputError, match="trained on"):
            trained.check(sample, questions, students)


def test_a_few_training_rows_in_a_new_sample_are_left_out():
    texts, questions = [f"answer {number}" for number in range(200)], np.full(100, "")
    trained = TrainedRows.of(texts[:100], questions, None, np.ones(100, bool), np.ones(100, bool))
    assert np.flatnonzero(trained.check(texts[95:195], questions, None)).tolist() == [0, 1, 2, 3, 4]


def test_a_large_table_of_few_answers_has_no_copies():
    np.testing.assert_array_equal(originals(short_answers(30_000, 0, 10)), np.arange(30_000))
