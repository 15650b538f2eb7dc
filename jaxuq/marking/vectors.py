"""A vector for each answer from a pretrained encoder. Nothing trains, so they are made once."""

from collections.abc import Sequence

import numpy as np

_ANSWERS_AT_ONCE, _MEGABYTES_AT_ONCE = 2000, 256


def exam_vectors(
    encoder: str, texts: Sequence[str], references: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """`[answer, width]` under "answers", and under "references" if there are any."""
    numbers = {text: n for n, text in enumerate(dict.fromkeys([*texts, *(references or ())]))}
    vectors = answer_vectors(encoder, list(numbers))
    parts = {"answers": texts, "references": references}
    return {name: vectors[[numbers[text] for text in part]] for name, part in parts.items() if part}


def answer_vectors(encoder: str, texts: Sequence[str]) -> np.ndarray:
    """`[answer, width]`: the mean of the tokens' states below the encoder's last layer."""
    from jaxuq import text  # Slow to import, and only `start` needs it.

    backbone = text.load_backbone(encoder, trained_layers=0)
    parts, shape = [], None
    # In a shuffled order, so that the first part's shape suits them all.
    order = np.random.default_rng(0).permutation(len(texts))
    for part in np.array_split(order, -(-len(texts) // _ANSWERS_AT_ONCE)):
        some = [texts[row] for row in part]
        encoded = text.encode(backbone, some, shape=shape, cache_megabytes=_MEGABYTES_AT_ONCE)
        shape, lengths = encoded.shape, encoded.windows.answer_lengths
        sums = np.add.reduceat(encoded.hidden, np.cumsum(lengths) - lengths)
        parts.append(sums / lengths[:, None])
    return np.concatenate(parts)[np.argsort(order)].astype(np.float16)
