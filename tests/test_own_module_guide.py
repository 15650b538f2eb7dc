"""The examples of docs/own-module.md run in order, and do what the page says."""

import re
from pathlib import Path

import numpy as np
import pytest

from jaxuq import apply_ensemble
from jaxuq.methods.measurement.registry import METHODS

GUIDE = (Path(__file__).parents[1] / "docs" / "own-module.md").read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture(scope="module")
def names():
    names = {"__name__": __name__}
    for example in EXAMPLES[:-1]:  # The one for text runs in tests/compare.
        exec(example, names)
    yield names
    METHODS._registered.clear()


def test_every_example_is_under_25_lines():
    assert len(EXAMPLES) >= 4
    assert max(len(example.splitlines()) for example in EXAMPLES) < 25


def test_the_trainer_splits_the_variance(names):
    moments = names["moments"]
    assert moments.mean[0] == pytest.approx(np.sin(0.5), abs=0.05)
    assert moments.aleatoric[0] == pytest.approx(0.01, rel=0.4)
    assert moments.epistemic[1] > 20 * moments.epistemic[0]


def test_the_sweep_finds_a_rate_between_too_low_and_too_high(names):
    losses = np.asarray(names["sweep"].best_loss)
    assert 1e-3 < names["best_rate"] < 0.3
    assert losses.min() < min(losses[0], losses[-1]) - 0.3


def test_negative_correlation_spreads_the_members_and_keeps_their_mean_right(names):
    (example,) = (code for code in EXAMPLES if "pmean" in code)
    independent = dict(names)
    exec(example.replace("0.95", "0"), independent)
    spread, plain_spread = (
        apply_ensemble(run["coupled"], names["x"])[..., 0].var(0).mean()
        for run in (names, independent)
    )
    assert spread > 2 * plain_spread
    assert names["aux"]["error"][0] == pytest.approx(0.01, rel=0.2)


def test_the_new_method_finds_the_function_and_its_ranges_cover(names):
    assert names["means"].shape == (5, 600)
    truth = np.sin(names["x"][:, 0])
    assert np.abs(names["means"].mean(0) - truth).mean() < 0.03
    found = names["model"].predict_distribution(names["x"])
    fresh = truth + np.random.default_rng(1).normal(0, 0.1, 600)
    assert np.mean((found.low <= fresh) & (fresh <= found.high)) == pytest.approx(0.9, abs=0.06)
