"""Dealing an epoch's texts into steps of equally many, which still fill rows of one shape.

Texts in a random order would make some steps half as long again as others, and every step would pay
for the longest. So steps swap texts until they hold about equally many tokens.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxuq.text.packing import BatchShape, Packed, fill_rows

_NO_TEXT = -1
_SWAP_ROUNDS, _SWAPPED_PLACES, _NEW_DEALS, _TRIAL_STEPS = 24, 16, 100, 40
# A shape is chosen to hold this share of some trial steps at once, and serves as long as it holds
# the smaller one. The other steps are dealt anew.
_CHOSEN_SHARE, _ENOUGH_SHARE = 0.7, 0.4
# At about this many tokens a row, attention costs as much as the rest of a layer.
_ATTENTION_DOUBLES_AT = 1024


class Dealer:
    """For texts whose windows are `items`, where `lengths` has the tokens of every window.

    Attributes:
        shape: The cheapest that holds a usual step of all these texts.
    """

    def __init__(self, items: Sequence[range], lengths: list[int], batch_size: int) -> None:
        self._items, self._lengths, self.batch_size = items, lengths, batch_size
        # The last entry is that of `_NO_TEXT`.
        self._tokens = np.array([*(sum(lengths[item.start : item.stop]) for item in items), 0])
        self.shape = self._cheapest_shape()

    def rows_for(self, texts: np.ndarray) -> int:
        """The rows of a usual step of these texts. One with a very long text needs more."""
        steps = self._even_steps(texts, np.random.default_rng(0))[:_TRIAL_STEPS]
        needs = sorted(len(self._pack(step, self.shape)) for step in steps)
        if _quantile(needs, _ENOUGH_SHARE) <= self.shape.rows:
            return self.shape.rows
        return _quantile(needs, _CHOSEN_SHARE)

    def deal(self, texts: np.ndarray, rows: int, generator: np.random.Generator) -> list[Packed]:
        """Every text once. The steps that need more than `rows` come first."""
        steps = self._even_steps(texts, generator)
        packed = [self._pack(step, self.shape) for step in steps]
        for _ in range(_NEW_DEALS):
            could_fit = self._tokens[steps].sum(axis=1) <= rows * self.shape.length
            fits = np.array([len(batch) <= rows for batch in packed])
            unlucky = np.flatnonzero(could_fit & ~fits)
            if not len(unlucky):
                break
            partners = generator.permutation(np.flatnonzero(fits))[: len(unlucky) + 1]
            chosen = np.r_[unlucky, partners]
            again = self._balanced(_mixed(steps[chosen], generator))
            repacked = [self._pack(step, self.shape) for step in again]
            if sum(len(batch) > rows for batch in repacked) <= len(unlucky):
                steps[chosen] = again
                for number, batch in zip(chosen, repacked, strict=True):
                    packed[number] = batch
        return sorted(packed, key=lambda batch: len(batch) <= rows)

    def _even_steps(self, texts: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """`[step, place]`. Only a step's last place may be empty."""
        count = math.ceil(len(texts) / self.batch_size)
        filled = np.r_[generator.permutation(texts), [_NO_TEXT] * (-len(texts) % count)]
        return self._balanced(generator.permutation(filled.astype(int).reshape(-1, count).T))

    def _balanced(self, steps: np.ndarray) -> np.ndarray:
        """In each round, heavy steps and light ones make the swap that evens them most."""
        pairs, places = len(steps) // 2, min(steps.shape[1], _SWAPPED_PLACES)
        for _ in range(_SWAP_ROUNDS if pairs else 0):
            loads = self._tokens[steps].sum(axis=1)
            order = np.argsort(loads, kind="stable")
            light, heavy = order[:pairs], order[::-1][:pairs]
            given, taken = steps[heavy, :places, None], steps[light, None, :places]
            gap = loads[heavy] - loads[light]
            left = np.abs(gap[:, None, None] - 2 * (self._tokens[given] - self._tokens[taken]))
            left = np.where((given == _NO_TEXT) | (taken == _NO_TEXT), np.inf, left)
            left = left.reshape(pairs, -1)
            better = left.min(axis=1) < gap
            if not better.any():
                break
            first, second = np.divmod(left[better].argmin(axis=1), places)
            out, back = (heavy[better], first), (light[better], second)
            steps[out], steps[back] = steps[back], steps[out]
        return steps

    def _pack(self, step: np.ndarray, shape: BatchShape) -> Packed:
        """In as many rows as it takes."""
        longest_first = step[np.argsort(-self._tokens[step], kind="stable")]
        items = [self._items[text] for text in longest_first if text != _NO_TEXT]
        roomy = replace(shape, rows=sum(map(len, items)))
        return next(fill_rows(items, self._lengths, roomy, look_ahead=len(items)))

    def _cheapest_shape(self) -> BatchShape:
        count, generator = len(self._items), np.random.default_rng(0)
        size = min(self.batch_size, count)
        steps = self._even_steps(
            np.resize(generator.permutation(count), count + -count % size), generator
        )
        # Beside the longest texts lie the shortest, which need the most slots.
        hardest = np.argsort(self._tokens[steps].max(axis=1))[-3:]
        steps = steps[np.union1d(hardest, np.arange(len(steps))[:_TRIAL_STEPS])]
        shortest = 8 * math.ceil(max(self._lengths) / 8)
        # Room for a fold of the texts, which by chance may be a little longer than the rest.
        usual = np.minimum(self._tokens[:-1], shortest)
        margin, found = 1 + min(usual.std() / usual.mean() / math.sqrt(count), 0.03), []
        # Rows a little longer or shorter waste less of the last one. Accelerators like eights.
        for length in range(shortest, max(shortest * 5 // 4, 96) + 1, 8):
            tight = BatchShape(0, max(round(length / margin), max(self._lengths)), size)
            packed = sorted((self._pack(step, tight) for step in steps), key=len)
            rows = len(_quantile(packed, _CHOSEN_SHARE))
            tokens = np.median(self._tokens[steps].sum(axis=1))
            slots = max(len(row) for batch in packed if len(batch) <= rows for row in batch)
            rows = max(rows, math.ceil(margin * tokens / length))
            found.append(BatchShape(rows, length, min(slots + 1, size)))
        return min(found, key=_cost)


def _quantile(ordered: list[Any], share: float) -> Any:
    return ordered[math.ceil(share * len(ordered)) - 1]


def _cost(shape: BatchShape) -> float:
    """The last layer runs once for each slot."""
    attention = 1 + shape.length / _ATTENTION_DOUBLES_AT
    return shape.rows * (shape.length * attention + shape.slots / 2)


def _mixed(steps: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The same texts in other places."""
    mixed, filled = steps.copy(), steps != _NO_TEXT
    mixed[filled] = generator.permutation(steps[filled])
    return mixed
