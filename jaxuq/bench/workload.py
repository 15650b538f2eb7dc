"""Random encoders of real sizes, and answers whose lengths are like real ones."""

import numpy as np

from jaxuq.data.windows import Tokenized
from jaxuq.nn.config import EncoderConfig
from jaxuq.nn.layers import weight_shapes
from jaxuq.nn.scoring import Architecture

SIZES = {
    "tiny": EncoderConfig(vocabulary=4096, width=32, layers=2, heads=2, inner_width=64),
    "minilm": EncoderConfig(vocabulary=30522, width=384, layers=6, heads=12, inner_width=1536),
    "base": EncoderConfig(vocabulary=30522, width=768, layers=12, heads=12, inner_width=3072),
}
# About what one question of ASAP-SAS uses.
WORDS = 3000


def random_weights(config: EncoderConfig) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    return {
        name: name.endswith("scale") + 0.02 * generator.standard_normal(shape, np.float32)
        for name, shape in weight_shapes(config).items()
    }


def random_answers(count: int, length: int) -> Tokenized:
    """Log-normal lengths, of which 95% fit a row. At 128 that is ASAP-SAS set 10: median 43."""
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(np.log(length / 3), 0.65, count).clip(3, 3 * length).astype(int)
    answers = [generator.integers(3, WORDS, n - 2).tolist() for n in lengths]
    return Tokenized(answers, None, start=1, end=2, separator=[2])


def useful_flops(architecture: Architecture, lengths: np.ndarray) -> float:
    """The matrix products that one member's training on windows of these lengths needs.

    Padding, attention across answers and the work that pooling skips are not counted.
    """
    config = architecture.encoder
    width, tokens = config.width, lengths.sum()
    dense = 2 * (4 * width**2 + 2 * width * config.inner_width)
    keys_and_values = 4 * width**2
    whole_layers = config.layers - architecture.shared_layers - 1
    products = tokens * (whole_layers * dense + keys_and_values) + len(lengths) * (
        dense - keys_and_values
    )
    attention = 4 * width * (whole_layers * np.square(lengths).sum() + tokens)
    # The backward pass is twice the forward one, but frozen weights need no gradient.
    return float((2 if architecture.lora_rank else 3) * products + 3 * attention)
