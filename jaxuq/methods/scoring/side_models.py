"""The models that `hybrid` sets beside its members: trees on n-grams, and a ridge on tokens."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from jaxuq.methods.scoring import codebook
from jaxuq.methods.scoring.lexical import fit_lexical, lexical_means
from jaxuq.methods.scoring.method import MemberOutputs, State, gather


class SideOutputs(NamedTuple):
    """Without frozen layers there is no ridge, and only the trees' means.

    Attributes:
        means: `[model, answer]`, from 0 to 1.
        shares: `[answer, class]`: the ridge's estimate of each level's probability, unclipped.
    """

    means: np.ndarray
    shares: np.ndarray | None

    @classmethod
    def of(cls, trees: np.ndarray, ridge: np.ndarray | None) -> "SideOutputs":
        if ridge is None:
            return cls(trees[None], None)
        return cls(np.stack([trees, ridge[:, 0]]), ridge[:, 1:])


def fit_side_models(
    train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]
) -> tuple[State, list[SideOutputs]]:
    """Models of all these rows, and for each of `validation` the outputs of fits without it."""
    trained = gather(train, lambda one: one.numbers)
    learnt = [*train, *(one for one in validation if not np.isin(one.numbers, trained).any())]
    numbers = gather(learnt, lambda one: one.numbers)
    targets = gather(learnt, lambda one: one.consensus)
    folds = [
        np.isin(numbers, np.concatenate([one.numbers for one in validation if one.fold == fold]))
        for fold in sorted({one.fold for one in validation})
    ]
    state, trees = _fit_trees(learnt, targets, folds)

    ridge = None
    found = codebook.fit_codebook(_tokens(learnt), len(targets)) if train[0].read_tokens else {}
    if found:
        features = codebook.codebook_features(found, _tokens(learnt))
        outputs = np.c_[targets, gather(learnt, _class_shares)]
        weights, ridge = codebook.fit_ridge(found, features, outputs, folds)
        state |= found | weights
    order = np.argsort(numbers)
    places = (order[numbers.searchsorted(one.numbers, sorter=order)] for one in validation)
    return state, [
        SideOutputs.of(trees[own], ridge if ridge is None else ridge[own]) for own in places
    ]


def side_outputs(state: State, outputs: MemberOutputs) -> SideOutputs:
    ridge = codebook.ridge_outputs(state, _tokens([outputs])) if codebook.CENTRES in state else None
    return SideOutputs.of(lexical_means(state, outputs.texts, outputs.references), ridge)


def _fit_trees(
    learnt: Sequence[MemberOutputs], targets: np.ndarray, folds: Sequence[np.ndarray]
) -> tuple[State, np.ndarray]:
    texts = [text for one in learnt for text in one.texts]
    references = [reference for one in learnt for reference in one.references or ()]

    def read(rows: np.ndarray) -> tuple[list[str], list[str] | None]:
        return list(compress(texts, rows)), list(compress(references, rows)) or None

    unseen = np.full(len(targets), np.nan)
    for held in folds:
        own_texts, own_references = read(~held)
        state = fit_lexical(own_texts, targets[~held], own_references)
        unseen[held] = lexical_means(state, *read(held))
    return fit_lexical(texts, targets, references or None), unseen


def _class_shares(outputs: MemberOutputs) -> np.ndarray:
    """`[answer, class]`. The questions that share an ensemble share these classes."""
    assert outputs.consensus is not None
    scale = outputs.unit_scale
    shares = np.zeros((len(outputs.human), scale.all_classes))
    shares[:, scale.classes] = scale.level_shares(scale.origin + scale.span * outputs.consensus)
    return shares


def _tokens(each: Sequence[MemberOutputs]) -> Iterator[np.ndarray]:
    return chain.from_iterable(one.read_tokens() for one in each if one.read_tokens)
