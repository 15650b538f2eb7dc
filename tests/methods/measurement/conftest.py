import jax
import pytest


@pytest.fixture(autouse=True)
def optimised_programs():
    """These tests take thousands of steps, which repay the compiler's work."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
