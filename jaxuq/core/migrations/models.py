"""Model folders of earlier formats, as today's description and arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# A member's weights outside its encoder: the path now, and the name in format 1.
OTHER_NAMES = {
    "head/kernel": "head.kernel",
    "head/bias": "head.bias",
    "head/length_weights": "head.extent",
    "word_changes": "embeddings.word_changes",
}


def upgraded_description(saved: dict[str, Any]) -> dict[str, Any]:
    """`model.json`. What a format did not record gets the value that leaves its results alone."""
    saved = dict(saved)
    if "geometry" in saved:
        saved["batch_shape"] = saved.pop("geometry")
    if saved["kind"] in ("regressor", "classifier"):
        saved.setdefault("feature_range", None)
    if saved["kind"] == "scorer":
        saved.setdefault("questions", {})
    if saved["kind"] == "scorer" and saved["format"] == 1:
        old, origin = saved["architecture"], saved["origin"]
        frozen = old["shared_layers"]
        design = {name: old[name] for name in ("lora_rank", "pooling")} | {"with_length": True}
        design["trained_layers"] = old["encoder"]["layers"] - frozen if frozen else None
        saved["backbone"] = {"name": origin["encoder"], "revision": origin["revision"]}
        saved["backbone"] |= {"family": "bert", "config": old["encoder"], "design": design}
        saved |= {"classes": old["classes"], "removes_markup": False}
    return saved


def upgraded_arrays(saved: dict[str, Any], stem: str, read: Callable[[str], Arrays]) -> Arrays:
    """The file `stem` of the model with this description. `read` gives a file as it is."""
    arrays = read(stem)
    if saved["kind"] != "scorer" or saved["format"] > 1:
        return upgraded_members(arrays) if stem.startswith("members") else arrays
    if stem == "encoder":
        return {_encoder_path(name): array for name, array in arrays.items()}
    if stem.startswith("members"):
        words = read(stem.replace("members", "fitted"))["members.words"]
        return upgraded_members(arrays, words, saved["backbone"]["config"]["vocabulary"])
    return {name.replace("familiar.", "word_rarity."): array for name, array in arrays.items()}


def upgraded_members(arrays: Arrays, words: Any = None, tokens: int = 0) -> Arrays:
    """As `TextEnsemble.arrays` names them. Of the encoder's `tokens`, the `words` trained."""
    if "head.bias" in arrays:
        arrays = _members_of_format_1(arrays, words, tokens)
    if "history/loss" not in arrays:
        steps = arrays["history/steps"]
        arrays["history/loss"] = np.full((len(steps), steps.max()), np.nan, np.float32)
        arrays["masks_by_place"] = np.array([True])
    return arrays


def _members_of_format_1(old: Arrays, words: np.ndarray, tokens: int) -> Arrays:
    paths = {name: path for path, name in OTHER_NAMES.items()}
    arrays = {
        f"params/{paths.get(name) or 'encoder/' + _encoder_path(name)}/value": array
        for name, array in old.items()
    }
    if "embeddings.word_changes" in old:
        rows = np.full(tokens, old["embeddings.word_changes"].shape[1], np.int32)
        rows[words] = np.arange(len(words))
        arrays["shared/word_rows/value"] = rows
    # Only usable members were saved, and nothing of how their training went.
    members = len(old["head.bias"])
    return arrays | {
        "history/alive": np.ones(members, bool),
        "history/steps": np.zeros(members, np.int32),
        "history/validation_loss": np.full(members, np.inf, np.float32),
    }


def _encoder_path(name: str) -> str:
    """
    >>> _encoder_path("layer3.query_kernel")
    'layers/3/query/kernel'
    """
    owner, _, weight = name.partition(".")
    return f"{owner.replace('layer', 'layers/')}/{'/'.join(weight.rsplit('_', 1))}"
