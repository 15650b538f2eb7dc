"""Random encoders of real sizes, and answers whose lengths are like real ones."""

import jax
import numpy as np

from jaxuq.core.settings import Settings
from jaxuq.encoders.bert import BertConfig
from jaxuq.encoders.encoder import Encoder, variables_by_path
from jaxuq.encoders.tokenizer import Tokenizer
from jaxuq.estimators.presets import trained_layers
from jaxuq.text import Backbone
from jaxuq.text.member import Design
from jaxuq.text.windows import Tokenized

SIZES = {
    "tiny": BertConfig(vocabulary=4096, width=32, layers=2, heads=2, inner_width=64),
    "minilm": BertConfig(vocabulary=30522, width=384, layers=6, heads=12, inner_width=1536),
    "base": BertConfig(vocabulary=30522, width=768, layers=12, heads=12, inner_width=3072),
}
# About what one question of ASAP-SAS uses.
WORDS = 3000


def random_backbone(size: str, preset: str, lora_rank: int = 0) -> Backbone:
    """It has no vocabulary, so it reads only `random_answers`."""
    config, generator = SIZES[size], np.random.default_rng(0)
    encoder = Encoder.unfilled("bert", config)
    for path, weight in variables_by_path(encoder).items():
        drawn = 0.02 * generator.standard_normal(weight.shape, np.float32)
        weight.set_value(jax.device_put(drawn + path.endswith("scale")))
    tokenizer = Tokenizer(None, {}, config.vocabulary, start=1, end=2, unknown=0, separator=[2])
    design = Design(trained_layers(preset, config, Settings()), lora_rank, with_length=True)
    return Backbone.of(size, None, "bert", encoder, tokenizer, design)


def random_answers(count: int, length: int) -> Tokenized:
    """Log-normal lengths, of which 95% fit a row. At 128 that is ASAP-SAS set 10: median 43."""
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(np.log(length / 3), 0.65, count).clip(3, 3 * length).astype(int)
    answers = [generator.integers(3, WORDS, n - 2).tolist() for n in lengths]
    return Tokenized(answers, None, start=1, end=2, separator=[2])


def useful_flops(backbone: Backbone, lengths: np.ndarray) -> float:
    """The matrix products that one member's training on windows of these lengths needs.

    Padding, attention across answers and the work that pooling skips are not counted.
    """
    config = backbone.config
    width, tokens = config.width, lengths.sum()
    dense = 2 * (4 * width**2 + 2 * width * config.inner_width)
    keys_and_values = 4 * width**2
    whole_layers = len(backbone.upper.numbers) - 1
    products = tokens * (whole_layers * dense + keys_and_values) + len(lengths) * (
        dense - keys_and_values
    )
    attention = 4 * width * (whole_layers * np.square(lengths).sum() + tokens)
    # The backward pass is twice the forward one, but frozen weights need no gradient.
    return float((2 if backbone.design.lora_rank else 3) * products + 3 * attention)
