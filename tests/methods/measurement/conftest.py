import jax
import pytest


def _set_quick_compiling(value):
    jax.config.update("jax_disable_most_optimizations", value)
    # Programs of the two kinds round differently, so a test must never meet both.
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="module")
def optimised_programs():
    """These tests take thousands of steps, which repay the compiler's work."""
    before = jax.config.values["jax_disable_most_optimizations"]
    _set_quick_compiling(False)
    yield
    _set_quick_compiling(before)
