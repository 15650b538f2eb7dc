"""The sizes of an encoder, and how it computes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderConfig:
    """A post-norm transformer of the BERT family. RoBERTa's positions start at an offset."""

    vocabulary: int
    width: int
    layers: int
    heads: int
    inner_width: int
    positions: int = 512
    position_offset: int = 0
    token_types: int = 2
    epsilon: float = 1e-12
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    attention_output_dropout: float = 0.1

    @property
    def window(self) -> int:
        """The most tokens that it can read at once."""
        return self.positions - self.position_offset


@dataclass(frozen=True)
class Compute:
    """Choices that change speed and memory, and results only by rounding.

    Attributes:
        bfloat16: Take matrix products in bfloat16. Weights, sums and statistics stay float32.
        remat: Recompute each layer in the backward pass, and keep only its input.
        scan: Compile one layer and loop over it. A CPU runs that a third slower.
    """

    bfloat16: bool = False
    remat: bool = False
    scan: bool = False
