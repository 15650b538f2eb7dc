"""Loading an encoder and its tokenizer. No PyTorch, no pickle, and no code from the hub."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from flax import serialization, traverse_util
from safetensors import SafetensorError
from safetensors.numpy import load_file

from jaxuq.core.errors import InputError
from jaxuq.nn.config import EncoderConfig
from jaxuq.nn.encoder import Encoder
from jaxuq.pretrained.conversion import convert_config, convert_weights
from jaxuq.pretrained.source import Source, locate


@dataclass(frozen=True, eq=False)
class Pretrained:
    name: str
    revision: str | None
    config: EncoderConfig
    weights: dict[str, np.ndarray]
    tokenizer: Any


def load_encoder(name: str | PathLike[str]) -> tuple[Encoder, Any]:
    """The Flax module and the transformers tokenizer of a hub name or a folder.

    BERT, RoBERTa, XLM-RoBERTa and DistilBERT checkpoints are read; others are refused.
    """
    pretrained = load_pretrained(str(name))
    return Encoder(pretrained.config, pretrained.weights), pretrained.tokenizer


def load_pretrained(name: str) -> Pretrained:
    source = locate(name)
    description = source.config()
    config = convert_config(name, description)
    weights = convert_weights(name, description["model_type"], config, _read_tensors(source))
    tokenizer = load_tokenizer(source.folder, name)
    if len(tokenizer) > config.vocabulary:
        raise InputError(
            f"The tokenizer of {name} has {len(tokenizer)} entries, but its embedding table has "
            f"only {config.vocabulary} rows."
        )
    return Pretrained(name, source.revision, config, weights, tokenizer)


def load_tokenizer(folder: Path, name: str) -> Any:
    """The checkpoint's own tokenizer or an error, never a stand-in: that would change the words."""
    from transformers import AutoTokenizer  # takes seconds, so only when it is needed

    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
    except ImportError as error:
        raise InputError(
            f"The tokenizer of {name} needs a package that is not installed. For Japanese, install "
            f"jaxuq with its `ja` extra. ({' '.join(str(error).split())})"
        ) from None
    except Exception as error:
        raise InputError(f"The tokenizer of {name} cannot be read: {error!r}") from None
    if len(tokenizer) <= len(tokenizer.all_special_ids) or tokenizer.cls_token_id is None:
        raise InputError(f"The encoder {name} has no tokenizer files that jaxuq can use.")
    return tokenizer


def _read_tensors(source: Source) -> dict[str, np.ndarray]:
    for pattern in ("model*.safetensors", "flax_model.msgpack"):
        if not any(source.folder.glob(pattern)):
            source.fetch(pattern)
        if files := sorted(source.folder.glob(pattern)):
            try:
                return {name: array for file in files for name, array in _read(file).items()}
            except (SafetensorError, ValueError) as error:
                raise InputError(f"The weights of {source.name} are damaged: {error}") from None
    raise InputError(
        f"The encoder {source.name} has no model.safetensors or flax_model.msgpack. A PyTorch .bin "
        "file is a pickle, which jaxuq does not open: load it once with transformers, call "
        "save_pretrained on the model and its tokenizer, and give that folder."
    )


def _read(file: Path) -> dict[str, np.ndarray]:
    if file.suffix == ".safetensors":
        return load_file(file)
    return traverse_util.flatten_dict(serialization.msgpack_restore(file.read_bytes()), sep=".")
