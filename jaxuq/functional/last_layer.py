"""A Gaussian posterior over the weights of a last, linear layer. NumPy, in float64.

This is the Laplace approximation of Daxberger et al. (2021) with the layers below held fixed,
and on `fourier_features` it is the posterior of Liu et al. (2020). A row's *curvature* is the
second derivative of its loss by the layer's output: 1 / noise variance for a Gaussian mean.
For a bias, add a column of ones to the features.
"""

import jax
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from jaxuq.functional.guards import refuse_where

_LOG_PRECISIONS = (np.log(1e-6), np.log(1e6))


def last_layer_root(
    features: ArrayLike, curvature: ArrayLike, prior_precision: float
) -> np.ndarray:
    """R, such that R Rᵀ is the weights' posterior covariance, from the training rows.

    `features` is `[row, feature]`, `curvature` is `[row]` or one number, and R is square.

    >>> root = last_layer_root([[1.0], [1.0], [1.0]], curvature=1.0, prior_precision=1.0)
    >>> last_layer_variance(root, [[2.0]]).tolist()
    [1.0]
    """
    if not prior_precision > 0:
        raise ValueError(f"prior_precision must be above 0, not {prior_precision}.")
    strengths, axes = _curvature_axes(features, curvature)
    return axes / np.sqrt(strengths + prior_precision)


def last_layer_variance(root: ArrayLike, features: ArrayLike) -> np.ndarray:
    """The epistemic variance of the layer's output at each row of `features`."""
    return np.square(np.asarray(features, float) @ np.asarray(root, float)).sum(axis=-1)


def last_layer_weights(
    root: ArrayLike, features: ArrayLike, curvature: ArrayLike, targets: ArrayLike
) -> np.ndarray:
    """The weights' posterior mean under Gaussian noise and a prior centred on 0."""
    root, targets = np.asarray(root, float), np.asarray(targets, float)
    return root @ (root.T @ (_weighted(features, curvature) @ targets))


def last_layer_prior_precision(
    features: ArrayLike, curvature: ArrayLike, weights: ArrayLike
) -> float:
    """The prior precision that maximises the Laplace estimate of the marginal likelihood.

    `weights` are the trained ones. The result lies between 1e-6 and 1e6.
    """
    strengths, _ = _curvature_axes(features, curvature)
    size = np.square(np.asarray(weights, float)).sum()

    def slope(log_precision: float) -> float:
        precision = np.exp(log_precision)
        return (strengths / (strengths + precision)).sum() - precision * size

    least, most = _LOG_PRECISIONS
    if slope(least) <= 0:
        return float(np.exp(least))
    if slope(most) >= 0:
        return float(np.exp(most))
    return float(np.exp(brentq(slope, least, most)))


def _curvature_axes(features: ArrayLike, curvature: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the loss's Hessian by the weights."""
    strengths, axes = np.linalg.eigh(_weighted(features, curvature) @ np.asarray(features, float))
    return strengths.clip(min=0), axes


def _weighted(features: ArrayLike, curvature: ArrayLike) -> np.ndarray:
    """`[feature, row]`, each row times its curvature."""
    features, curvature = np.asarray(features, float), np.asarray(curvature, float)
    if features.ndim != 2 or curvature.shape not in ((), features.shape[:1]):
        raise ValueError(
            f"features should be [row, feature] and curvature [row], but they are "
            f"{features.shape} and {curvature.shape}."
        )
    return features.T * refuse_where(curvature < 0, curvature, "`curvature` must be 0 or more.")


def fourier_frequencies(
    generator: np.random.Generator, width: int, features: int, length_scale: float
) -> Float[np.ndarray, "width frequency"]:
    """For an even number of random Fourier `features` (Rahimi and Recht 2007), in float32."""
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
