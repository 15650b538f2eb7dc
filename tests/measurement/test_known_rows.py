import numpy as np
import pytest

from jaxuq import Classifier, InputError, Regressor
from jaxuq.measurement.known_rows import refuse_trained_rows, remember_rows

X, NOISE = np.random.default_rng(0).normal(size=(2, 3000, 1))
Y = (X + NOISE)[:, 0]
STANDARDS = np.array([1.0, 2, 5, 10, 20, 30, 50, 70, 85, 100])


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "model"
    Regressor("fisher").fit(X[:2000], Y[:2000]).save(path)
    return Regressor.load(path)


@pytest.mark.parametrize(
    "rows",
    [np.r_[:2000], np.r_[1999:1979:-1], np.r_[2000:3000, :200], np.r_[500:600, 500:600]],
    ids=["all", "the last few", "below new ones", "pasted twice"],
)
def test_training_rows_are_refused_and_change_nothing(line, rows):
    before = line.calibration_
    with pytest.raises(InputError, match="ones that the model was trained on"):
        line.calibrate(X[rows], Y[rows])
    assert line.calibration_ is before


def test_new_rows_calibrate_although_two_were_seen(line):
    assert len(line.calibrate(X[1998:2100], Y[1998:2100]).calibration_) == 102


def test_a_classifier_refuses_its_training_rows():
    model = Classifier(members=1, epochs=2, settings={"layers": 1}).fit(X[:60], Y[:60] > 0)
    with pytest.raises(InputError, match="48 of these 60 rows"):
        model.calibrate(X[59::-1], Y[59::-1] > 0)
    assert len(model.calibrate(X[60:90], Y[60:90] > 0).calibration_scores_) == 30


def discrete(generator, levels=4, rows=200):
    x = generator.integers(levels, size=(rows, 2)).astype(float)
    return x, (x.sum(1) + generator.normal(0, 0.5, rows) > levels) * 1


def in_order(generator):
    x, y = discrete(generator, levels=7)
    order = np.lexsort([y, *x.T])
    return x[order], y[order]


def readings(generator, repeats=1):
    x = STANDARDS.repeat(repeats)
    return x[:, None], (0.213 * x + generator.normal(0, 0.1, len(x))).round(1)


@pytest.mark.parametrize(
    ("training", "sample"),
    [
        (discrete, discrete),
        (in_order, in_order),
        (readings, readings),
        (lambda generator: readings(generator, 3), readings),
        (readings, lambda generator: readings(generator, 5)),
    ],
    ids=["discrete", "sorted", "standards", "triplicates", "repeated later"],
)
def test_new_rows_that_equal_old_ones_by_chance_pass_and_the_table_itself_does_not(
    training, sample
):
    generator, equal = np.random.default_rng(0), []
    for _ in range(30):
        (x, y), new = training(generator), sample(generator)
        known = remember_rows(np.c_[x, y], np.arange(len(x)))
        refuse_trained_rows(known, *new)
        equal.append((np.c_[new][:, None] == np.c_[x, y]).all(2).any(1).mean())
        with pytest.raises(InputError, match="trained on"):
            refuse_trained_rows(known, np.r_[x, new[0]], np.r_[y, new[1]])
    assert np.mean(equal) > 0.2
