"""Boosted trees on an answer's length, its character n-grams, and those it shares with a reference.

They read misspellings, find a rubric's key phrases, and err differently from the encoder. The trees
are oblivious: every node of one level asks the same question (as in CatBoost), so a forest is two
plain arrays and a split is found by one matrix product.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.methods.scoring.method import State

_SIZES, _BITS = range(3, 7), 22
_MOST_GRAMS, _LEAST_ANSWERS, _LENGTHS = 6000, 3, 32
# The features take a byte for each answer and n-gram.
_MOST_ANSWERS = 20_000
_MOST_TREES, _DEPTH = 600, 4
# The features tried for each level of a tree. So few make the trees differ.
_TRIED_GRAMS, _TRIED_LENGTHS, _TRIED_OVERLAPS = 120, 3, 8


def fit_lexical(
    texts: Sequence[str], targets: np.ndarray, references: Sequence[str] | None = None
) -> State:
    generator = np.random.default_rng(0)
    sample = generator.permutation(len(texts))[:_MOST_ANSWERS]
    texts, targets = [texts[row] for row in sample], targets[sample]
    rows, grams = _distinct_grams(texts)
    distinct, counts = np.unique(grams, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_GRAMS]
    # The last entry matches nothing, and keeps the table from being empty.
    kept = np.r_[np.sort(distinct[common[counts[common] >= _LEAST_ANSWERS]]), 1 << _BITS]
    steps = np.arange(_LENGTHS) / _LENGTHS
    lengths = np.quantile(_lengths(texts), steps)
    state = {"grams": kept.astype(np.int32), "lengths": lengths}

    shape = (min(100 + len(texts), _MOST_TREES), _DEPTH)
    tried_grams = generator.integers(len(kept), size=(*shape, _TRIED_GRAMS))
    tried_lengths = len(kept) + generator.integers(_LENGTHS, size=(*shape, _TRIED_LENGTHS))
    tried = [tried_grams, tried_lengths]
    if references is not None:
        references = [references[row] for row in sample]
        state["overlaps"] = np.quantile(_overlaps(references, rows, grams), steps, axis=1).T
        choices = generator.integers(state["overlaps"].size, size=(*shape, _TRIED_OVERLAPS))
        tried.append(len(kept) + _LENGTHS + choices)
    forest = fit_forest(
        _features(state, texts, references, rows, grams),
        targets,
        np.concatenate(tried, -1),
        rate=0.04,
        penalty=8,
        row_share=0.6,
        generator=generator,
    )
    return state | forest._asdict()


def lexical_means(
    state: State, texts: Sequence[str], references: Sequence[str] | None = None
) -> np.ndarray:
    features = _features(state, texts, references, *_distinct_grams(texts))
    return Forest(state["asked"], state["leaves"]).predict(features)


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


def _lengths(texts: Sequence[str]) -> np.ndarray:
    """In characters that are not white space, so line ends make no difference."""
    return np.array([len("".join(text.split())) for text in texts])


def _overlaps(references: Sequence[str], rows: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """`[2, row]`: the n-grams in both texts, as a share of the answer's and of the reference's."""
    their_rows, their_grams = _distinct_grams(references)
    shared = np.isin(rows << _BITS | grams, their_rows << _BITS | their_grams)
    both, own, theirs = (
        np.bincount(each, minlength=len(references)) for each in (rows[shared], rows, their_rows)
    )
    return both / np.maximum([own, theirs], 1)


def _features(
    state: State,
    texts: Sequence[str],
    references: Sequence[str] | None,
    rows: np.ndarray,
    grams: np.ndarray,
) -> np.ndarray:
    """`[feature, row]`: whether the answer has each n-gram, and passes each length and overlap."""
    kept = state["grams"]
    places = kept.searchsorted(grams)
    known = kept[places] == grams
    features = np.zeros((len(kept) + len(state["lengths"]), len(texts)), bool)
    features[places[known], rows[known]] = True
    features[len(kept) :] = _lengths(texts) > state["lengths"][:, None]
    if references is None or "overlaps" not in state:
        return features
    passed = _overlaps(references, rows, grams)[:, None] > state["overlaps"][..., None]
    return np.concatenate([features, *passed])


class Forest(NamedTuple):
    """`asked[tree, level]` is a feature. A tree's answers, read as bits, pick from `leaves`."""

    asked: np.ndarray
    leaves: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """`features` is `[feature, row]`."""
        total, bits = np.zeros(features.shape[1]), 2 ** np.arange(self.asked.shape[1])[::-1]
        for asked, leaves in zip(self.asked, self.leaves, strict=True):
            total += leaves[bits @ features[asked]]
        return total


def fit_forest(
    features: np.ndarray,
    targets: np.ndarray,
    candidates: np.ndarray,
    *,
    rate: float,
    penalty: float,
    row_share: float,
    generator: np.random.Generator,
) -> Forest:
    """`candidates[tree, level]` lists the features to choose from. `penalty` counts as so many
    rows without error in every leaf, and each tree sees a random `row_share` of the rows."""
    trees, depth, _ = candidates.shape
    forest = Forest(np.zeros((trees, depth), np.int32), np.zeros((trees, 2**depth), np.float32))
    residuals = targets - targets.mean()
    for asked, leaves, choices in zip(*forest, candidates, strict=True):
        seen = (generator.random(len(targets)) < row_share).astype(float)
        leaf = np.zeros(len(targets), int)
        for level, choice in enumerate(choices):
            members = np.eye(2**level)[leaf] * seen[:, None]
            asked[level] = choice[_gains(features[choice], members, residuals, penalty).argmax()]
            leaf = 2 * leaf + features[asked[level]]
        sums, counts = (np.bincount(leaf, each, len(leaves)) for each in (seen * residuals, seen))
        leaves[:] = rate * sums / (counts + penalty)
        residuals = residuals - leaves[leaf]
    forest.leaves[0] += targets.mean()
    return forest


def _gains(
    features: np.ndarray, members: np.ndarray, residuals: np.ndarray, penalty: float
) -> np.ndarray:
    """How much error each feature explains if it splits every node of `members[row, node]`."""
    weights = np.stack([members * residuals[:, None], members]).astype(np.float32)
    yes = features.astype(np.float32) @ weights
    no = weights.sum(1, keepdims=True) - yes
    return (yes[0] ** 2 / (yes[1] + penalty) + no[0] ** 2 / (no[1] + penalty)).sum(-1)
