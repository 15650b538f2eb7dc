"""An answer's wording, as the runs of three to six characters that it has.

They read misspellings and a question's own terms, and so err differently from the encoder.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

GRAMS = 4096
_SIZES, _BITS = range(3, 7), 22
# Only hashes of what so many answers share are kept, so that no answer can be pieced together.
_LEAST_ANSWERS = 3
_MOST_CHARACTERS = 5_000_000


def commonest_grams(texts: Sequence[str]) -> np.ndarray:
    """The sorted hashes of at most `GRAMS`, from a sample where there is much text."""
    sample = texts[:: sum(map(len, texts)) // _MOST_CHARACTERS + 1]
    distinct, counts = np.unique(distinct_grams(sample)[1], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:GRAMS]
    return np.sort(distinct[common[counts[common] >= _LEAST_ANSWERS]]).astype(np.int32)


def bags(grams: np.ndarray, texts: Sequence[str], width: int = GRAMS) -> np.ndarray:
    """`[text, width]`: whether it has each of `grams`."""
    # Column 0 takes all other hashes.
    columns, found = np.zeros((1 << _BITS) + 1, np.int16), np.zeros((len(texts), width + 1), bool)
    columns[grams] = np.arange(1, len(grams) + 1)
    at_once = _MOST_CHARACTERS * len(texts) // (sum(map(len, texts)) + 1) + 1
    for start in range(0, len(texts), at_once):
        for rows, hashes in _grams(texts[start : start + at_once]):
            found[start + rows, columns[hashes]] = True
    return found[:, 1:]


def distinct_grams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a row and a hash, each pair once."""
    ordered = np.sort(np.concatenate([rows << _BITS | hashes for rows, hashes in _grams(texts)]))
    return np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], 1 << _BITS)


def overlaps(texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """`[2, row]`: the n-grams in both texts, as a share of the answer's and of the reference's."""
    (rows, grams), (their_rows, their_grams) = distinct_grams(texts), distinct_grams(references)
    shared = np.isin(rows << _BITS | grams, their_rows << _BITS | their_grams)
    both, own, theirs = (
        np.bincount(each, minlength=len(references)) for each in (rows[shared], rows, their_rows)
    )
    return both / np.maximum([own, theirs], 1)


def lengths(texts: Sequence[str]) -> np.ndarray:
    """In characters that are not white space, so line ends make no difference."""
    return np.array([len("".join(text.split())) for text in texts])


def _grams(texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and hashes, for each size. Saved models depend on this hash, so it must stay."""
    cleaned = [re.sub(r"\W+", " ", f" {text.lower()} ") for text in texts]
    codes = np.frombuffer("".join(cleaned).encode("utf-32-le"), np.uint32).astype(np.uint64)
    rows = np.repeat(np.arange(len(texts)), list(map(len, cleaned)))
    hashes = np.zeros(len(codes) + 1, np.uint64)
    for size in range(1, _SIZES.stop):
        hashes = (hashes[:-1] + codes[size - 1 :]) * np.uint64(0x9E3779B97F4A7C15)
        if size in _SIZES:
            within = rows[: len(hashes)] == rows[size - 1 :]
            yield rows[size - 1 :][within], (hashes[within] >> np.uint64(64 - _BITS)).view(np.int64)
