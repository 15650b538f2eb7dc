"""A ridge regression on how near an answer's tokens come to each entry of a codebook.

The frozen layers give each token a vector, and the codebook holds the centres of clusters of those
vectors. An answer's nearest token to each centre says whether it makes that point, in whatever
words. A few marks teach this more than they teach a fine-tuned network.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.linear_model import Ridge

from jaxuq.methods.scoring.method import State

# Keys of the stored state.
CENTRES, _WEIGHTS = "meanings", "meaning_weights"
_MOST_CENTRES, _SAMPLED_TOKENS, _ROUNDS = 1024, 16_000, 3
# A centre of fewer tokens would be little more than one student's word.
_TOKENS_A_CENTRE = 4
# The variance that the matches, the mean vector and the length each have in the regression.
_SHARES = (1.0, 0.6, 0.05)
_PENALTIES = (0.3, 1.0, 3.0, 10.0)


def fit_codebook(answers: Iterable[np.ndarray], count: int) -> State:
    """Spherical k-means on a sample of the `[token, width]` vectors of `count` answers."""
    generator, each = np.random.default_rng(0), -(-_SAMPLED_TOKENS // count)
    sampled = [tokens[generator.permutation(len(tokens))[:each]] for tokens in answers]
    sample = generator.permutation(np.concatenate(sampled))[:_SAMPLED_TOKENS]
    if len(sample) < _TOKENS_A_CENTRE:
        return {}
    state = {"token_mean": sample.mean(0), "token_spread": sample.std(0) + np.float32(1e-6)}
    sample = _unit(_standardised(state, sample))
    centres = sample[: min(_MOST_CENTRES, len(sample) // _TOKENS_A_CENTRE)]
    for _ in range(_ROUNDS):
        # A centre that wins no token stays where it is.
        sums = np.float32(1e-3) * centres
        np.add.at(sums, (sample @ centres.T).argmax(1), sample)
        centres = _unit(sums)
    return state | {CENTRES: centres}


def codebook_features(state: State, answers: Iterable[np.ndarray]) -> np.ndarray:
    """`[answer, feature]`: the best match to each centre, the mean vector and the log length."""
    features = []
    for tokens in answers:
        standard = _standardised(state, tokens)
        matches = (_unit(standard) @ state[CENTRES].T).max(0, initial=0)
        mean = standard.sum(0) / max(len(tokens), 1)
        features.append(np.r_[matches, mean, np.log1p(len(tokens))])
    return np.array(features, float)


def fit_ridge(
    state: State, features: np.ndarray, targets: np.ndarray, folds: Sequence[np.ndarray]
) -> tuple[State, np.ndarray]:
    """The weights, and each row's prediction by a fit that did not see its fold.

    `targets` is `[row, output]`. `folds` are boolean masks of rows, and choose the penalty that
    suits the first output.
    """
    blocks = np.split(features, [len(state[CENTRES]), -1], axis=1)
    factors = np.concatenate(
        [
            np.full(block.shape[1], np.sqrt(share / (block.var(0).sum() + 1e-9)))
            for block, share in zip(blocks, _SHARES, strict=True)
        ]
    )
    scaled = features * factors
    unseen = np.full((len(_PENALTIES), *targets.shape), np.nan)
    for held in folds:
        for predicted, penalty in zip(unseen, _PENALTIES, strict=True):
            ridge = Ridge(penalty).fit(scaled[~held], targets[~held])
            predicted[held] = ridge.predict(scaled[held])
    best = np.nanmean(np.square(unseen - targets)[..., 0], axis=1).argmin()
    ridge = Ridge(_PENALTIES[best]).fit(scaled, targets)
    return {_WEIGHTS: np.c_[ridge.coef_ * factors, ridge.intercept_].T}, unseen[best]


def ridge_outputs(state: State, answers: Iterable[np.ndarray]) -> np.ndarray:
    """`[answer, output]`."""
    weights = state[_WEIGHTS]
    return codebook_features(state, answers) @ weights[:-1] + weights[-1]


def _standardised(state: State, tokens: np.ndarray) -> np.ndarray:
    return (tokens - state["token_mean"]) / state["token_spread"]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
