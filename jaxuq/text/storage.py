"""A text ensemble as a model folder. It holds no code, and needs no network."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import jax
import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.storage import StoredModel, open_model, save_model
from jaxuq.text.applying import run_heads
from jaxuq.text.backbone import Backbone
from jaxuq.text.encoders.tokenizer import Tokenizer
from jaxuq.text.ensemble import TextEnsemble
from jaxuq.text.member import MakeHead
from jaxuq.text.packing import Geometry

_KIND = "text-ensemble"


def save(ensemble: TextEnsemble, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the members, the frozen weights and the tokenizer, whole or not at all."""
    backbone = ensemble.backbone
    description = {
        "backbone": backbone.description(),
        "geometry": asdict(ensemble.geometry),
        "has_references": ensemble.has_references,
    }
    files: dict[str, Any] = {"encoder": backbone.arrays, "members": ensemble.arrays}
    files["head-trial"] = {"outputs": _trial_outputs(ensemble)}
    save_model(
        folder,
        _KIND,
        description,
        files,
        overwrite=overwrite,
        write_more=lambda draft: backbone.tokenizer.save(draft / "tokenizer"),
    )


def load(folder: str | PathLike[str], make_head: MakeHead) -> TextEnsemble:
    """Open what `save` wrote. `make_head` must be the one that `fit` was given."""
    stored = open_model(folder, _KIND)
    saved = stored.description
    backbone = Backbone.restore(saved["backbone"], stored.arrays("encoder"), open_tokenizer(stored))
    geometry, arrays = Geometry(**saved["geometry"]), stored.arrays("members")
    ensemble = TextEnsemble.restore(
        backbone, make_head, arrays, geometry, saved["has_references"], folder
    )
    expected, found = stored.arrays("head-trial")["outputs"], _trial_outputs(ensemble)
    if expected.shape != found.shape or not np.allclose(
        found, expected, 1e-2, 1e-3, equal_nan=True
    ):
        raise InputError(
            f"make_head does not match what was saved in {folder}: its module has the same "
            "weights, but computes other outputs from them."
        )
    return ensemble


def open_tokenizer(stored: StoredModel) -> Tokenizer:
    stored.verify("tokenizer/")
    return Tokenizer.open(stored.path / "tokenizer", str(stored.path))


def _trial_outputs(ensemble: TextEnsemble) -> np.ndarray:
    """The heads' outputs for one fixed vector, which tell apart heads with the same weights."""
    width = ensemble.backbone.config.width
    vectors = np.tile(np.sin(np.arange(width, dtype=np.float32)), (ensemble.members, 1, 1))
    outputs = run_heads(ensemble.placed, vectors, np.array([2.0]))
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(outputs)], dtype=np.float32)
