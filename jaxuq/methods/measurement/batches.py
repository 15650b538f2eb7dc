"""Which rows a member sees at each step: a pure function of the seed, the member and the step."""

import numpy as np

_LEAST_SHUFFLE = 4096


def row_order(
    rows: int, seed: int, member: int, start: int, length: int, resample: bool
) -> np.ndarray:
    """A stretch of an endless run of shuffled epochs, so that every batch is full.

    With `resample`, the epochs go over the member's own bootstrap sample.
    """
    # A small table is shuffled many epochs at a time.
    epochs = np.tile(np.arange(rows), (-(-_LEAST_SHUFFLE // rows), 1))
    first, skipped = divmod(start, epochs.size)
    shuffles = [
        np.random.default_rng([seed, member, 1, number]).permuted(epochs, axis=1).ravel()
        for number in range(first, (start + length - 1) // epochs.size + 1)
    ]
    order = np.concatenate(shuffles)[skipped : skipped + length]
    if resample:
        return np.random.default_rng([seed, member, 0]).integers(rows, size=rows)[order]
    return order
