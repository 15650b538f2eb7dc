import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuq import InputError, Scale
from jaxuq.scoring.settings import Settings
from jaxuq.tables.scores import parse_scales, resolve_scales


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(-50, 50), st.sampled_from([1, 2, 5, 0.5, 0.25, 0.1, 0.125]), st.integers(1, 200))
def test_a_scale_is_inferred_from_its_levels_and_survives_text(first, step, steps):
    scale = Scale(round(first * step, 6), round((first + steps) * step, 6), step)
    assert Scale.infer([*scale.levels[[0, 1, -1]], np.nan]) == scale == Scale.parse(str(scale))
    assert scale.holds(scale.levels).all()
    for offset in (-0.49 * step, 0.49 * step):
        np.testing.assert_array_equal(scale.snap(scale.levels + offset), scale.levels)


@pytest.mark.parametrize(
    ("scores", "count"),
    [([0, 0.5, 1.5], 4), ([0, 4, 10], 6), ([0, 0.333, 0.667, 1], 4), ([0, 1, 1000], 1001)],
)
def test_the_step_is_the_greatest_common_one(scores, count):
    assert Scale.infer(scores).count == count


@pytest.mark.parametrize("text", ["0:3", "a:b:c", "3:0:1", "0:3:0", "0:3:2", "0:1e9:1", "0:nan:1"])
def test_a_bad_scale_is_refused(text):
    with pytest.raises(InputError, match="scale"):
        Scale.parse(text)


def test_scores_that_show_no_scale_are_refused():
    with pytest.raises(InputError, match="all the same"):
        Scale.infer([2, 2])
    with pytest.raises(InputError, match="fit no scale"):
        Scale.infer(np.random.default_rng(0).random(50))


def test_the_most_specific_scale_wins_and_the_rest_are_inferred():
    scores, questions = np.array([[0, 1], [2, 1.5], [1, 1], [1, 3]]), np.array(list("aabb"))
    book = resolve_scales(scores, questions, ["x", "y"], parse_scales(["y=0:5:0.5", "b/y=1:3:1"]))
    assert book == {"a": [Scale(0, 2, 2), Scale(0, 5, 0.5)], "b": [Scale(0, 2), Scale(1, 3)]}
    with pytest.raises(InputError, match=r"1\.5 in 'y', question 'a', is not on the scale"):
        resolve_scales(scores, questions, ["x", "y"], parse_scales(["0:3:1"]))
    with pytest.raises(InputError, match="neither a target nor a question"):
        resolve_scales(scores, questions, ["x", "y"], parse_scales(["z=0:3:1"]))


@pytest.mark.parametrize(
    "bad", [{"lr": 1}, {"batch_size": 0}, {"batch_size": 1.5}, {"pooling": "max"}, {"remat": "y"}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Settings.read(bad)


@pytest.mark.parametrize(
    ("scores", "count"),
    [
        ([0, 0.33, 0.67, 1], 4),
        ([0.33, 0.66, 0.67, 2], 6),
        ([0, 0.17, 0.5, 0.83, 1], 7),
        ([0, 0.13, 0.375, 0.38, 1], 9),
        ([0, 0.33, 0.34, 1], 101),
    ],
)
def test_rounded_parts_of_a_point_show_their_scale(scores, count):
    scale = Scale.infer(scores)
    assert scale.count == count
    assert scale.holds(scores).all()


def test_a_step_may_be_a_fraction_or_a_rounded_one():
    for text in ("0:1:1/3", "0:1:0.33"):
        assert Scale.parse(text).holds([0.33, 0.67, 0.3, 0.5]).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("text", ["F, D,C−", "wrong < right, but thin < right"])
def test_a_scale_of_words_survives_text(text):
    scale = Scale.parse(text)
    assert Scale.parse(str(scale)) == scale != Scale(0, 2)
    assert [scale.number(word.upper()) for word in scale.written([2, 0])] == [2, 0]


@pytest.mark.parametrize("text", ["a,A", "a,,b", "0,1,2"])
def test_a_bad_list_of_words_is_refused(text):
    with pytest.raises(InputError, match="scale"):
        Scale.parse(text)
