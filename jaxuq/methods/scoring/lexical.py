"""A ridge regression on hashed character n-grams. It reads misspellings, and errs differently."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge

from jaxuq.methods.scoring.readout import State

_SIZES, _BITS = range(3, 7), 22
# Relative to an answer's mean squared norm. Leave-one-out error is flat from 0.3 to 1.
_PENALTY = 0.7
_LEAST_ANSWERS = 3


def fit_lexical(texts: Sequence[str], targets: np.ndarray) -> State:
    rows, grams = _distinct_grams(texts)
    kept, counts = np.unique(grams, return_counts=True)
    # The last entry matches nothing, and keeps the table from being empty.
    kept = np.r_[kept[counts >= _LEAST_ANSWERS], 1 << _BITS]
    features = _features(rows, grams, kept, len(texts))
    penalty = _PENALTY * max(np.square(features.data).sum() / len(texts), 1)
    ridge = Ridge(penalty, solver="lsqr").fit(features, targets)
    return {
        "grams": kept.astype(np.int32),
        "weights": np.r_[ridge.coef_, ridge.intercept_].astype(np.float32),
    }


def lexical_means(state: State, texts: Sequence[str]) -> np.ndarray:
    features = _features(*_distinct_grams(texts), state["grams"], len(texts))
    return features @ state["weights"][:-1] + state["weights"][-1]


def _distinct_grams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and an n-gram's hash. Saved models depend on this hash, so it must stay."""
    cleaned = [re.sub(r"\W+", " ", f" {text.lower()} ") for text in texts]
    codes = np.frombuffer("".join(cleaned).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(len(texts)), list(map(len, cleaned)))
    hashes, pairs = np.zeros(len(codes) + 1, np.uint64), []
    for size in range(1, _SIZES.stop):
        hashes = (hashes[:-1] + codes[size - 1 :]) * np.uint64(0x9E3779B97F4A7C15)
        if size in _SIZES:
            first = rows[: len(hashes)]
            grams = (hashes >> np.uint64(64 - _BITS)).astype(np.int64)
            pairs.append((first << _BITS | grams)[first == rows[size - 1 :]])
    ordered = np.sort(np.concatenate(pairs))
    return np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], 1 << _BITS)


def _features(rows: np.ndarray, grams: np.ndarray, kept: np.ndarray, count: int) -> csr_array:
    """Scaled halfway to unit length: a long answer says more, but not in proportion."""
    columns = kept.searchsorted(grams)
    known = kept[columns] == grams
    rows, columns = rows[known], columns[known]
    values = (np.bincount(rows, minlength=count)[rows] + 1.0) ** -0.25
    return csr_array((values, (rows, columns)), shape=(count, len(kept)))
