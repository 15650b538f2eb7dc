"""A text ensemble as a model folder. It holds no code, and needs no network."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import jax
import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.storage import open_model, save_model
from jaxuq.text.backbone import Backbone
from jaxuq.text.ensemble import TextEnsemble
from jaxuq.text.member import MakeHead, Member
from jaxuq.text.packing import Batch, BatchShape
from jaxuq.text.pooling import MakePooling

_KIND = "text-ensemble"


def save(ensemble: TextEnsemble, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write the members, the frozen weights and the tokenizer, whole or not at all."""
    backbone = ensemble.backbone
    description = {
        "backbone": backbone.description(),
        "batch_shape": asdict(ensemble.shape),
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
        write_more=backbone.write_tokenizer,
    )


def load(
    folder: str | PathLike[str], make_head: MakeHead, *, pooling: MakePooling | None = None
) -> TextEnsemble:
    """Open what `save` wrote, with the same `make_head`, and the same `pooling` if it is yours."""
    stored = open_model(folder, _KIND)
    saved, backbone = stored.description, Backbone.restore(stored, pooling)
    shape, arrays = BatchShape(**saved["batch_shape"]), stored.arrays("members")
    ensemble = TextEnsemble.restore(
        backbone, make_head, arrays, shape, saved["has_references"], folder
    )
    expected, found = stored.arrays("head-trial")["outputs"], _trial_outputs(ensemble)
    if expected.shape != found.shape or not np.allclose(
        found, expected, 1e-2, 1e-3, equal_nan=True
    ):
        raise InputError(
            f"make_head{' or pooling' if pooling else ''} does not match what was saved in "
            f"{folder}: it has the same weights, but computes other outputs from them."
        )
    return ensemble


def _trial_outputs(ensemble: TextEnsemble) -> np.ndarray:
    """The outputs for two fixed tokens, which tell apart modules with the same weights."""
    mean = np.sin(np.arange(ensemble.backbone.config.width, dtype=np.float32))
    outputs = ensemble.placed.finish(
        ensemble.placed.start(_trial, np.stack([mean / 2, 1.5 * mean]))
    )
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(outputs)], dtype=np.float32)


def _trial(member: Member, tokens: jax.Array, _: None) -> Any:
    one, first = np.ones(1, np.float32), np.zeros(1, np.int32)
    batch = Batch(None, None, shares=one, owners=first, real=one > 0, lengths=2 * one)
    batch = batch.replace(features=(np.ones((1, member.design.features), np.float32),))
    return member.run_head(
        member.text_vectors(member.pooling(tokens, jax.numpy.zeros(2, int), 1), batch)
    )
