import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from jaxuq.methods.scoring import codebook, lexical


def answers_of_vectors(count, generator, words):
    """Each makes a point, or does not, in one noisy token among twenty."""
    ids = generator.integers(1, len(words), (count, 20))
    makes_it = generator.random(count) < 0.5
    ids[makes_it, 0] = 0
    tokens = words[ids] + 0.2 * generator.standard_normal((count, 20, words.shape[1]))
    return list(tokens.astype(np.float32)), makes_it.astype(float)


def test_the_ridge_finds_one_point_that_the_mean_vector_hides():
    generator = np.random.default_rng(0)
    words = generator.standard_normal((60, 16))
    (train, y), (new, new_y) = (answers_of_vectors(n, generator, words) for n in (100, 200))
    state = codebook.fit_codebook(train, 100)
    features, fold = codebook.codebook_features(state, train), np.arange(100) % 5
    standard = (train[0] - state["token_mean"]) / state["token_spread"]
    matches = cosine_similarity(standard, state[codebook.CENTRES]).max(0)
    np.testing.assert_allclose(features[0, : len(matches)], matches, atol=1e-5)

    folds = [fold == number for number in range(5)]
    weights, unseen = codebook.fit_ridge(state, features, np.c_[y, 1 - y], folds)
    found = codebook.ridge_outputs(state | weights, [*new, np.empty((0, 16), np.float32)])
    assert np.isfinite(found).all()
    assert np.mean(found[:-1, 0].round() == new_y) > 0.95
    means = np.mean(train, axis=1)
    by_mean = cross_val_predict(Ridge(), means, y, cv=PredefinedSplit(fold))
    assert np.mean((unseen[:, 0] - y) ** 2) < 0.5 * np.mean((by_mean - y) ** 2)

    noise = generator.random((100, 2))
    unseen = codebook.fit_ridge(state, features, noise, folds)[1]
    assert np.corrcoef(unseen[:, 0], noise[:, 0])[0, 1] < 0.2


def test_the_trees_credit_an_answer_that_matches_a_reference_never_seen_before():
    generator = np.random.default_rng(0)

    def pairs(count):
        letters = generator.choice(list("abcdefghijklmnopqrstuvwxyz"), (2, count, 12))
        references, others = (["".join(word) for word in each] for each in letters)
        right = generator.random(count) < 0.5
        return np.where(right, references, others).tolist(), right.astype(float), references

    state = lexical.fit_lexical(*pairs(100))
    texts, right, references = pairs(50)
    np.testing.assert_allclose(lexical.lexical_means(state, texts, references), right, atol=0.15)
