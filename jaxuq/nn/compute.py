"""How an encoder computes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Compute:
    """Choices that change speed and memory, and results only by rounding.

    Attributes:
        bfloat16: Take matrix products in bfloat16. Weights, sums and statistics stay float32.
        remat: Recompute each layer in the backward pass, and keep only its input.
    """

    bfloat16: bool = False
    remat: bool = False


FLOAT32 = Compute()
