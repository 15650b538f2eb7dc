"""A vector for each answer from a pretrained encoder. Nothing trains, so they are made once."""

from collections.abc import Sequence

import numpy as np

_ANSWERS_AT_ONCE, _MEGABYTES_AT_ONCE = 2000, 256


def exam_vectors(
    encoder: str, texts: Sequence[str], references: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """`[answer, width]` under "answers", and under "references" if there are any.

    Each is the mean of the tokens' states below the encoder's last layer.
    """
    from jaxuq import text  # Slow to import, and only `start` needs it.

    backbone = text.load_backbone(encoder, trained_layers=0)
    distinct = np.array(list(dict.fromkeys([*texts, *(references or ())])), object)
    vectors: dict[str, np.ndarray] = {}
    # In a shuffled order, so that the first part's shape suits them all.
    shuffled, shape = np.random.default_rng(0).permutation(distinct), None
    for part in np.array_split(shuffled, -(-len(distinct) // _ANSWERS_AT_ONCE)):
        encoded = text.encode(backbone, list(part), shape=shape, cache_megabytes=_MEGABYTES_AT_ONCE)
        shape, lengths = encoded.shape, encoded.windows.answer_lengths
        sums = np.add.reduceat(encoded.hidden, np.cumsum(lengths) - lengths)
        vectors.update(zip(part, (sums / lengths[:, None]).astype(np.float16), strict=True))
    named = {"answers": texts, "references": references}
    return {name: np.array([vectors[one] for one in own]) for name, own in named.items() if own}
