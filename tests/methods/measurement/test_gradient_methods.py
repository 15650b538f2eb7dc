import os
import signal

import numpy as np
import pytest

from jaxuq import Classifier, InputError, Regressor
from jaxuq.core.errors import TrainingStopped
from jaxuq.functional import mixture_moments
from jaxuq.measurement.regressor import fit_in_place, fit_many
from jaxuq.methods.measurement import gradient_training
from jaxuq.methods.measurement.gradient_training import row_order


def wave(rows, seed=0):
    """Noise of variance 0.04, and no rows between -1 and 1."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(1, 4, rows) * generator.choice([-1, 1], rows)
    return x[:, None], np.sin(1.5 * x) + 0.3 * x + generator.normal(0, 0.2, rows)


@pytest.mark.parametrize(
    ("method", "sees_gap", "shrinks"),
    [
        ("ensemble", True, True),
        ("mc-dropout", False, False),
        ("bnn", False, True),
        ("deep-gp", True, True),
        ("gp", True, True),
    ],
)
def test_the_parts_of_the_variance_on_known_noise(method, sees_gap, shrinks):
    new, truth = wave(300, seed=1)
    many = Regressor(method, calibration=0).fit(*wave(600))
    found = many.predict_distribution(new)
    assert np.mean((found.mean - truth) ** 2) < 0.055
    assert found.aleatoric.mean() == pytest.approx(0.04, rel=0.3)
    assert found.epistemic.min() > 0
    if sees_gap:
        assert many.predict_distribution([[0.0]]).epistemic[0] > 2 * found.epistemic.mean()
    if shrinks:
        few = Regressor(method, calibration=0).fit(*wave(60))
        assert few.predict_distribution(new).epistemic.mean() > 2 * found.epistemic.mean()
    mixture = mixture_moments(*many.predict_members(new))
    np.testing.assert_allclose(
        [mixture.mean, mixture.total], [found.mean, found.variance], atol=1e-5
    )
    np.testing.assert_allclose(many.predict(new[::-7]), found.mean[::-7], atol=1e-5)


def test_an_informative_feature_lowers_the_aleatoric_part():
    x, y = wave(600)
    other = np.random.default_rng(5).normal(size=600)
    for features, noise in ((x, 0.04 + 0.25), (np.c_[x, other], 0.04)):
        model = Regressor(calibration=0).fit(features, y + 0.5 * other)
        assert model.predict_distribution(features).aleatoric.mean() == pytest.approx(
            noise, rel=0.35
        )


@pytest.mark.parametrize("likelihood", ["laplace", "student-t"])
def test_heavy_tails_ignore_outliers(likelihood):
    x, y = wave(600)
    spoiled = y + 5 * (np.arange(600) % 10 == 0)
    model = Regressor(members=1, calibration=0, settings={"likelihood": likelihood}).fit(x, spoiled)
    # Under the Gaussian likelihood the outliers lift the mean by 0.5.
    assert abs(np.mean(model.predict(x) - y)) < 0.1


def test_tables_trained_together_come_out_as_they_do_alone():
    regressor, tables = Regressor(epochs=5, calibration=0), [wave(60, 0), wave(50, 1), wave(60, 2)]
    for together, (x, y) in zip(fit_many(regressor, tables), tables, strict=True):
        np.testing.assert_allclose(together.predict(x), regressor.fit(x, y).predict(x), atol=1e-4)


def test_an_epoch_holds_each_row_once_and_a_bootstrap_sample_about_two_thirds():
    order = row_order(1000, 0, 0, 0, 12_000, resample=False)
    assert (np.sort(order.reshape(12, 1000)) == np.arange(1000)).all()
    assert (row_order(1000, 0, 0, 4321, 3000, resample=False) == order[4321:7321]).all()
    samples = [set(row_order(1000, 0, member, 0, 12_000, resample=True)) for member in (0, 1)]
    assert samples[0] != samples[1]
    assert len(samples[0]) == pytest.approx(632, abs=40)


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    (x, y), model, starts = wave(600), Regressor(epochs=30, calibration=0), []
    unbroken = model.fit(x, y).predict(x)

    def interrupting(rows, seed, member, start, *more):
        # The first batch is also made before training, to learn its shape.
        if start:
            starts.append(start)
        if start and len(starts) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return row_order(rows, seed, member, start, *more)

    monkeypatch.setattr(gradient_training, "row_order", interrupting)
    with pytest.raises(TrainingStopped):
        fit_in_place([model], [(x, y)], tmp_path)
    with pytest.raises(InputError, match="other data"):
        fit_in_place([model], [(x, -y)], tmp_path, resume=True)
    fit_in_place([model], [(x, y)], tmp_path, resume=True)
    # The plain members and then those with embeddings take each batch once.
    assert starts == 2 * sorted(starts[: len(starts) // 2])
    np.testing.assert_array_equal(model.predict(x), unbroken)


@pytest.mark.parametrize("method", ["ensemble", "bnn", "mc-dropout"])
def test_classifiers_split_the_entropy_and_cover(method):
    generator = np.random.default_rng(0)
    classes = generator.integers(3, size=2500)
    x = (np.array([-6.0, 0, 1])[classes] + generator.normal(size=2500))[:, None]
    labels = np.array(["far", "left", "right"])[classes]
    model = Classifier(method, epochs=30, settings={"layers": 1}).fit(x[:1000], labels[:1000])
    found = model.predict_distribution([[-6.0], [0.5]])
    assert found.label[0] == "far"
    np.testing.assert_allclose(found.aleatoric, [0, 1], atol=0.12)
    entropy = -(found.probabilities * np.log2(found.probabilities)).sum(1)
    np.testing.assert_allclose(found.uncertainty, entropy, atol=1e-5)
    assert 0 < found.epistemic[1] < 0.1
    kept = model.predict_distribution(x[1000:]).label_set[np.arange(1500), classes[1000:]]
    assert kept.mean() == pytest.approx(0.9, abs=0.05)
