"""Weights that all members read and none trains."""

from flax import nnx


class Shared(nnx.Variable):
    """A frozen weight. An ensemble keeps one copy of it, outside the optimizer."""
