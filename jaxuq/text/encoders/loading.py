"""Loading an encoder and its tokenizer. No PyTorch, no pickle, and no code from the hub."""

import re
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxuq.core.errors import InputError
from jaxuq.text.encoders.encoder import Encoder
from jaxuq.text.encoders.families import FAMILIES
from jaxuq.text.encoders.source import Source, locate
from jaxuq.text.encoders.tokenizer import load_transformers_tokenizer

# Older and Flax checkpoints have other words for PyTorch's.
_SUFFIXES = dict.fromkeys(("gamma", "scale", "kernel", "embedding"), "weight") | {"beta": "bias"}


def load_encoder(name: str | PathLike[str]) -> tuple[Encoder, Any]:
    """The Flax module and the transformers tokenizer of a hub name or a folder.

    BERT, RoBERTa, XLM-RoBERTa, DistilBERT, ModernBERT and Llama checkpoints are read; others are
    refused.
    """
    source = locate(str(name))
    _, encoder = read_encoder(source)
    tokenizer = load_transformers_tokenizer(source.folder, source.name)
    check_vocabulary(source.name, len(tokenizer), encoder)
    if tokenizer.pad_token is None:  # Llama's has none. The mask hides whichever token pads.
        tokenizer.pad_token = tokenizer.eos_token
    return encoder, tokenizer


def read_encoder(source: Source) -> tuple[str, Encoder]:
    """The checkpoint's family, and its encoder in float32. Poolers and task heads are left."""
    description = source.config()
    model_type = description.get("model_type")
    known = {kind: name for name, family in FAMILIES.items() for kind in family.model_types}
    if model_type not in known:
        raise InputError(
            f"The encoder {source.name} has the architecture {model_type!r}. "
            f"jaxuq reads {', '.join(known)}."
        )
    family = FAMILIES[known[model_type]]
    try:
        config = family.read_config(source.name, description)
    except KeyError as key:
        raise InputError(f"The config.json of the encoder {source.name} lacks {key}.") from None

    encoder = Encoder.unfilled(known[model_type], config)
    tensors, faults = _as_in_pytorch(_read_tensors(source)), []
    variables = encoder.weights
    uses = Counter(family.checkpoint_name(path, model_type) for path in variables)
    for path, variable in variables.items():
        theirs = family.checkpoint_name(path, model_type)
        if theirs not in tensors:
            faults.append(f"it lacks the tensor {theirs}")
            continue
        uses[theirs] -= 1  # dropped after its last use, so that memory never holds two encoders
        tensor = family.own_part(path, tensors[theirs] if uses[theirs] else tensors.pop(theirs))
        tensor = tensor.T if path.endswith("kernel") else tensor
        if tensor.shape != variable.shape:
            faults.append(f"{theirs} has the shape {tensor.shape}, not {variable.shape}")
        variable.set_value(jax.device_put(np.ascontiguousarray(tensor, np.float32)))
    if faults := list(dict.fromkeys(faults)):
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(
            f"The encoder {source.name} cannot be used: {'; '.join(faults[:3])}{more}."
        )
    return known[model_type], encoder


def check_vocabulary(name: str, entries: int, encoder: Encoder) -> None:
    if entries > encoder.config.vocabulary:
        raise InputError(
            f"The tokenizer of {name} has {entries} entries, but its embedding table has "
            f"only {encoder.config.vocabulary} rows."
        )


def _as_in_pytorch(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """PyTorch's names, without the model's prefix, and its kernels, which are [out, in]."""
    renamed = {}
    for name, tensor in tensors.items():
        stem, _, suffix = re.sub(r"^(\w*bert\w*|model)\.", "", name).rpartition(".")
        renamed[f"{stem}.{_SUFFIXES.get(suffix, suffix)}"] = (
            tensor.T if suffix == "kernel" else tensor
        )
    return renamed


def _read_tensors(source: Source) -> dict[str, np.ndarray]:
    patterns = ("model*.safetensors", "flax_model.msgpack")
    for pattern in patterns:
        if not any(any(source.folder.glob(either)) for either in patterns):
            source.fetch(pattern)
        if files := sorted(source.folder.glob(pattern)):
            try:
                return {name: array for file in files for name, array in _read(file).items()}
            except (SafetensorError, ValueError) as error:
                raise InputError(f"The weights of {source.name} are damaged: {error}") from None
    missing = f"The encoder {source.name} has no model.safetensors or flax_model.msgpack."
    if source.revision is None and not any(source.folder.glob("*.bin")):
        raise InputError(f"{missing} Copy or download the folder again.")
    raise InputError(
        f"{missing} A PyTorch .bin file is a pickle, which jaxuq does not open: load it once with "
        "transformers, call save_pretrained on the model and its tokenizer, and give that folder."
    )


def _read(file: Path) -> dict[str, np.ndarray]:
    if file.suffix == ".safetensors":
        return load_file(file)
    return traverse_util.flatten_dict(serialization.msgpack_restore(file.read_bytes()), sep=".")
