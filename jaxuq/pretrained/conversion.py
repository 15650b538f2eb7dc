"""From a transformers checkpoint's config and tensor names to ours."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.nn.config import EncoderConfig
from jaxuq.nn.layers import ACTIVATIONS, weight_shapes

ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta")

# Our name: BERT's and RoBERTa's, then DistilBERT's.
_LAYER_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "mix": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "expand": ("intermediate.dense", "ffn.lin1"),
    "contract": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}
_EMBEDDINGS = {
    "words": "word_embeddings.weight",
    "positions": "position_embeddings.weight",
    "types": "token_type_embeddings.weight",
    "norm_scale": "LayerNorm.weight",
    "norm_bias": "LayerNorm.bias",
}
_SUFFIXES = dict.fromkeys(("gamma", "scale", "kernel", "embedding"), "weight") | {"beta": "bias"}


def convert_config(name: str, config: Mapping[str, Any]) -> EncoderConfig:
    """Refuses, by name, whatever our encoder would compute differently."""
    kind = config.get("model_type")
    if kind not in ARCHITECTURES:
        raise InputError(
            f"The encoder {name} has the architecture {kind!r}. "
            f"jaxuq reads {', '.join(ARCHITECTURES)}."
        )
    try:
        converted = _distilbert(config) if kind == "distilbert" else _bert(config)
    except KeyError as key:
        raise InputError(f"The config.json of the encoder {name} lacks {key}.") from None
    for option, value, known in (
        ("activation", converted.activation, ACTIVATIONS),
        (
            "position_embedding_type",
            config.get("position_embedding_type", "absolute"),
            ["absolute"],
        ),
        ("is_decoder", config.get("is_decoder", False), [False]),
    ):
        if value not in known:
            raise InputError(f"The encoder {name} has {option} {value!r}, which jaxuq lacks.")
    return converted


def _bert(config: Mapping[str, Any]) -> EncoderConfig:
    dropout = config.get("hidden_dropout_prob", 0.1)
    return EncoderConfig(
        vocabulary=config["vocab_size"],
        width=config["hidden_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        inner_width=config["intermediate_size"],
        positions=config["max_position_embeddings"],
        position_offset=0 if config["model_type"] == "bert" else config.get("pad_token_id", 1) + 1,
        token_types=config.get("type_vocab_size", 2),
        epsilon=config.get("layer_norm_eps", 1e-12),
        activation=config.get("hidden_act", "gelu"),
        dropout=dropout,
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        attention_output_dropout=dropout,
    )


def _distilbert(config: Mapping[str, Any]) -> EncoderConfig:
    return EncoderConfig(
        vocabulary=config["vocab_size"],
        width=config["dim"],
        layers=config["n_layers"],
        heads=config["n_heads"],
        inner_width=config["hidden_dim"],
        positions=config["max_position_embeddings"],
        token_types=0,
        activation=config.get("activation", "gelu"),
        dropout=config.get("dropout", 0.1),
        attention_dropout=config.get("attention_dropout", 0.1),
        attention_output_dropout=0.0,
    )


def convert_weights(
    name: str, kind: str, config: EncoderConfig, tensors: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Our weights, in float32. Poolers, task heads and stored `position_ids` are left behind."""
    found = {}
    for theirs, tensor in tensors.items():
        stem, _, suffix = re.sub(r"^(bert|roberta|distilbert)\.", "", theirs).rpartition(".")
        # Flax stores a kernel as [in, out], and PyTorch as [out, in].
        found[f"{stem}.{_SUFFIXES.get(suffix, suffix)}"] = (
            tensor.T if suffix == "kernel" else tensor
        )

    weights, faults = {}, []
    for ours, shape in weight_shapes(config).items():
        theirs = checkpoint_name(ours, kind)
        if theirs not in found:
            faults.append(f"it lacks the tensor {theirs}")
            continue
        tensor = found[theirs].T if ours.endswith("kernel") else found[theirs]
        if tensor.shape != shape:
            faults.append(f"{theirs} has the shape {tensor.shape}, not {shape}")
        weights[ours] = np.ascontiguousarray(tensor, np.float32)
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(f"The encoder {name} cannot be used: {'; '.join(faults[:3])}{more}.")
    return weights


def checkpoint_name(ours: str, kind: str) -> str:
    """What transformers calls one of our weights."""
    owner, _, weight = ours.partition(".")
    if owner == "embeddings":
        return f"embeddings.{_EMBEDDINGS[weight]}"
    piece, _, suffix = weight.rpartition("_")
    distilled = kind == "distilbert"
    layer = f"{'transformer' if distilled else 'encoder'}.layer.{owner.removeprefix('layer')}"
    return f"{layer}.{_LAYER_PARTS[piece][distilled]}.{_SUFFIXES.get(suffix, suffix)}"
