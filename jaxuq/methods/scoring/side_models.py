"""Predictions of the side models that some stored `hybrid` models have. None is fitted any more.

They are oblivious trees on n-grams and lengths, and a ridge on how near an answer's tokens come to
the centres of some clusters.
"""

from collections.abc import Iterable

import numpy as np

from jaxuq.functional import level_probabilities
from jaxuq.methods.scoring import wording
from jaxuq.methods.scoring.method import MemberOutputs, State


def side_experts(state: State, outputs: MemberOutputs) -> list[np.ndarray]:
    """Each one's `[answer, level]`."""
    means, shares, units = [_trees(state, outputs)], [], outputs.units
    if "meanings" in state:
        assert outputs.read_tokens is not None
        ridge = _ridge(state, outputs.read_tokens())
        means.append(ridge[:, 0])
        # A linear estimate can be negative, and is noisier the more levels share the answers.
        own = ridge[:, 1 + outputs.unit_scale.classes].clip(min=0.1 / len(units))
        shares.append(own ** min(1, 4 / len(units)))
    variances = np.broadcast_to(state["lexical_variance"][:, None], np.shape(means))
    return [*level_probabilities(np.array(means)[None], variances[None], units), *shares]


def _trees(state: State, outputs: MemberOutputs) -> np.ndarray:
    """`asked[tree, level]` is a feature. A tree's answers, read as bits, pick from `leaves`."""
    texts, grams = outputs.texts, state["grams"]
    parts = [wording.bags(grams, texts, len(grams)).T]
    parts.append(wording.lengths(texts) > state["lengths"][:, None])
    if outputs.references is not None and "overlaps" in state:
        overlaps = wording.overlaps(texts, outputs.references)
        parts += list(overlaps[:, None] > state["overlaps"][..., None])
    features, bits = np.concatenate(parts), 2 ** np.arange(state["asked"].shape[1])[::-1]
    trees = zip(state["asked"], state["leaves"], strict=True)
    return sum((leaves[bits @ features[asked]] for asked, leaves in trees), np.zeros(len(texts)))


def _ridge(state: State, answers: Iterable[np.ndarray]) -> np.ndarray:
    """`[answer, 1 + class]`, from the best match to each centre, the mean token and the length."""
    features, weights = [], state["meaning_weights"]
    for tokens in answers:
        standard = (tokens - state["token_mean"]) / state["token_spread"]
        unit = standard / np.linalg.norm(standard, axis=1, keepdims=True).clip(min=1e-9)
        matches = (unit @ state["meanings"].T).max(0, initial=0)
        features.append(
            np.r_[matches, standard.sum(0) / max(len(tokens), 1), np.log1p(len(tokens))]
        )
    return np.array(features, float) @ weights[:-1] + weights[-1]
