"""Telling the rows that a numeric model was fitted to from new ones, which may equal some."""

import hashlib

import numpy as np
from scipy.special import bdtrc

from jaxuq.core import InputError
from jaxuq.tables.copies import find_pasted_rows
from jaxuq.tables.trained_rows import TrainedRows

_FALSE_ALARM = 1e-4
# New rows may be a little more like the training ones than those are like each other.
_LEEWAY = 0.03


def remember_rows(values: np.ndarray, train: np.ndarray) -> TrainedRows:
    """`values` are each row's features and targets, and the rows `train` were fitted to."""
    digests = _digests(values)
    originals = np.intersect1d(find_pasted_rows(values), train)
    known = {"answer": np.unique(digests[train]), "table": _running(digests)[-1:]}
    return TrainedRows(known, {"answer": _twin_share(digests[originals]), "table": 0.0})


def refuse_trained_rows(trained: TrainedRows | None, x: np.ndarray, y: np.ndarray) -> None:
    """Refuse the training table, and a sample with more of its rows than chance explains."""
    if trained is None:
        return
    known, values = trained.digests["answer"], np.column_stack([x, y])
    digests, originals = _digests(values), np.unique(find_pasted_rows(values))
    matches = np.isin(digests, known)
    # Discrete rows and repeated readings agree by chance, within either table as between them.
    chance = max(trained.chances["answer"], _twin_share(digests[originals]))
    chance = min(chance + 2 * np.sqrt(chance * (1 - chance) / len(known)) + _LEEWAY, 1.0)
    too_many = bdtrc(matches.sum() - 1, len(matches), chance) < _FALSE_ALARM
    is_copied = too_many and _near_misses(known, x, y)[~matches].sum() < 0.1 * matches.sum()
    if is_copied or np.isin(_running(digests), trained.digests.get("table", [])).any():
        raise InputError(
            f"{matches.sum():,} of these {len(matches):,} rows are ones that the model was trained "
            "on. It fits those better than new ones, so its ranges would be too narrow. "
            "Calibrate on a sample of new rows alone."
        )


def _near_misses(known: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows that are one step of the display from a known one, as a second reading may be."""
    y, found = np.reshape(y, (len(x), -1)), np.zeros(len(x), bool)
    for index, target in enumerate(y.T):
        unit = 10 ** (9 - np.ceil(np.log10(np.abs(target).max() or 1.0)))
        ticks = np.rint(target * unit).astype(np.int64)
        for sign in (1, -1):
            moved = y.astype(float)
            moved[:, index] = (ticks + sign * np.gcd.reduce(ticks)) / unit
            found |= np.isin(_digests(np.column_stack([x, moved])), known)
    return found


def _twin_share(digests: np.ndarray) -> float:
    """Good and Turing: a new row is one already seen as often as a row here has a twin."""
    counts = np.unique(digests, return_counts=True)[1]
    return float(counts[counts > 1].sum() / max(len(digests), 1))


def _digests(values: np.ndarray) -> np.ndarray:
    hashes = (hashlib.sha256(b"\0" + row.tobytes().hex().encode()) for row in values + 0.0)
    return np.array([int.from_bytes(found.digest()[:7]) for found in hashes], np.int64)


def _running(digests: np.ndarray) -> np.ndarray:
    """For each row, a digest of the table up to it, so that rows added below hide nothing."""
    return np.cumsum(digests * np.arange(1, 2 * len(digests), 2))
