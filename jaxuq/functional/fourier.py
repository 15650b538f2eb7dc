"""Random Fourier features (Rahimi and Recht 2007): an RBF Gaussian process as a linear layer."""

import jax
import numpy as np
from jaxtyping import Array, Float


def fourier_frequencies(
    generator: np.random.Generator, width: int, features: int, length_scale: float
) -> Float[np.ndarray, "width frequency"]:
    """Frequencies that make an even number of `features` from inputs of `width`, in float32."""
    if features < 2 or features % 2:
        raise ValueError(f"features must be an even number, not {features}.")
    return generator.normal(0, 1 / length_scale, (width, features // 2)).astype(np.float32)


def fourier_features(
    inputs: Float[Array | np.ndarray, "*row width"],
    frequencies: Float[Array | np.ndarray, "width frequency"],
) -> Float[Array | np.ndarray, "*row feature"]:
    """Features whose inner product estimates exp(-distance² / (2 length_scale²)).

    NumPy arrays give a NumPy result. Each frequency gives a cosine and a sine, so every row has
    the norm 1, and under weights of precision 1 the prior variance is 1 everywhere.

    >>> frequencies = fourier_frequencies(np.random.default_rng(0), 1, 20_000, length_scale=1.0)
    >>> near, far = fourier_features(np.array([[0.0], [1.0]]), frequencies)
    >>> round(float(near @ far), 1)
    0.6
    """
    # An angle rounded to bfloat16, as on a TPU by default, has an unrelated cosine.
    with jax.default_matmul_precision("highest"):
        angles = inputs @ frequencies
    xp = angles.__array_namespace__()
    return xp.concatenate([xp.cos(angles), xp.sin(angles)], axis=-1) / angles.shape[-1] ** 0.5
