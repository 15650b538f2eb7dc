"""Variables that an ensemble keeps once, and not once for each member."""

from flax import nnx


class Shared(nnx.Variable):
    """A frozen weight that all members read. It stays outside the optimizer."""


class Tied(nnx.Param):
    """A weight that all members train together, on the mean of their gradients."""
