"""How an encoder computes."""

from dataclasses import dataclass

from jaxuq.core.device import this_device

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Compute:
    """Choices that change speed and memory, and results only by rounding.

    Attributes:
        bfloat16: Take matrix products in bfloat16. Weights, sums and statistics stay float32.
        remat: Recompute each layer in the backward pass, and keep only its input.
    """

    bfloat16: bool = False
    remat: bool = False

    @property
    def stores_16_bits(self) -> bool:
        """Whether activations and Adam's momentum lie in memory in bfloat16 too.

        An accelerator's step mostly waits for its memory. A CPU's waits for the products.
        """
        return self.bfloat16 and not this_device().is_host


FLOAT32 = Compute()
