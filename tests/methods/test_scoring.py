import re
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.neighbors import NearestNeighbors

from jaxuq import Scale
from jaxuq.functional.moments import Moments
from jaxuq.methods.scoring import Heads, MemberOutputs, gp, trust_score, wording
from jaxuq.methods.scoring.gaussian import fit_rescaling
from jaxuq.methods.scoring.levels import SharedLevels
from tests.tiny import answers


def test_the_gp_agrees_with_scikit_learns_in_fit_and_posterior():
    generator = np.random.default_rng(0)
    x, new = generator.normal(size=(2, 80, 3)).astype(np.float32).astype(float)
    y = 0.5 + 0.3 * np.sin(x.sum(1)) + generator.normal(0, 0.05, 80)
    state = gp.fit_gp(x, y)
    length, signal, noise = state["kernel"]
    kernel = ConstantKernel(signal) * RBF(length) + WhiteKernel(noise)
    reference = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y - y.mean())
    mean, deviation = reference.predict(new, return_std=True)
    np.testing.assert_allclose(
        gp.posterior(state, new), [mean + y.mean(), deviation**2 - noise], atol=1e-6
    )
    optimised = GaussianProcessRegressor(kernel).fit(x, y - y.mean())
    assert (
        reference.log_marginal_likelihood_value_ > optimised.log_marginal_likelihood_value_ - 0.01
    )


def test_the_trust_score_is_the_ratio_of_nearest_distances():
    generator, scale = np.random.default_rng(0), SharedLevels([[Scale(0, 2)]]).unit_scales[0][0]
    human = np.arange(50) % 3

    def outputs(rows):
        heads = Heads(*(generator.normal(size=(1, rows, *more)) for more in ((), (), (3,), (4,))))
        return MemberOutputs(heads, np.arange(rows), 0, scale, [], human[:rows], np.ones(rows))

    train, new = outputs(50), outputs(10)
    found = trust_score.predict(trust_score.fit([train], [train]), new)
    for vector, score, uncertainty in zip(new.vectors, found.score, found.uncertainty, strict=True):
        same, other = (
            NearestNeighbors().fit(train.vectors[mask]).kneighbors([vector], 1)[0].item()
            for mask in (human == score, human != score)
        )
        assert uncertainty == pytest.approx(-other / (other + same), abs=1e-5)


def test_rescaling_recovers_a_known_factor_and_floor_beside_the_epistemic_part():
    generator = np.random.default_rng(0)
    aleatoric, epistemic = generator.exponential(0.004, (2, 40_000))
    human = generator.normal(0, np.sqrt(3 * aleatoric + 0.005 + epistemic))
    outputs = SimpleNamespace(human_units=human, units=np.array([0, 0.25]))
    moments = Moments(0 * human, aleatoric, epistemic, aleatoric + epistemic)
    np.testing.assert_allclose(fit_rescaling([outputs], lambda _: moments), [3, 0.005], rtol=0.1)


def test_hashed_n_grams_overlap_as_scikit_learns_do():
    texts = ["The water, evaporates!", "water evaprates", "", "水が蒸発する", "蒸発する water", "a"]
    rows, grams = wording.distinct_grams(texts)
    ours = np.array(
        [[len({*grams[rows == a]} & {*grams[rows == b]}) for a in range(6)] for b in range(6)]
    )
    cleaned = [re.sub(r"\W+", " ", f" {text} ") for text in texts]
    theirs = CountVectorizer(analyzer="char", ngram_range=(3, 6), binary=True).fit_transform(
        cleaned
    )
    np.testing.assert_array_equal(ours, (theirs @ theirs.T).toarray())


def test_bags_hold_the_n_grams_that_three_answers_share_as_scikit_learns_do(monkeypatch):
    texts, new = answers(40, seed=0)[0], [*answers(9, seed=1)[0], "", "zq"]
    theirs = CountVectorizer(analyzer="char", ngram_range=(3, 6), binary=True, min_df=3)
    expected = theirs.fit([f" {t} " for t in texts]).transform([f" {t} " for t in new]).toarray()
    grams = wording.commonest_grams(texts)
    monkeypatch.setattr(wording, "_MOST_CHARACTERS", 100)
    ours = wording.bags(grams, new).astype(int)
    np.testing.assert_array_equal(ours @ ours.T, expected @ expected.T)
