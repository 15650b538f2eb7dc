"""A pretrained encoder, divided into what members share and what each of them trains."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from jaxuq.core.checks import check_choice, check_number
from jaxuq.core.errors import InputError
from jaxuq.text.encoders.encoder import Encoder, variables_by_path
from jaxuq.text.encoders.families import FAMILIES
from jaxuq.text.encoders.loading import check_vocabulary, read_encoder
from jaxuq.text.encoders.protocol import EncoderConfig
from jaxuq.text.encoders.source import locate
from jaxuq.text.encoders.tokenizer import Tokenizer
from jaxuq.text.member import POOLINGS, Design, MakeHead, Member, Vocabulary
from jaxuq.training.variables import Shared, Tied


def load_backbone(
    name: str | PathLike[str],
    trained_layers: int | None = None,
    lora_rank: int = 0,
    pooling: str = "summary",
    *,
    batch_ensemble: bool = False,
    with_length: bool = False,
) -> "Backbone":
    """The encoder with this Hugging Face name, or in this folder, ready for `fit`.

    Args:
        trained_layers: How many of the top layers train; None for all, and the embeddings too.
            The layers below are frozen, and run once for all members and epochs.
        lora_rank: Above 0, those layers stay frozen too, and each member trains low-rank
            changes to their queries and values.
        pooling: How a window becomes one vector: its first token (`cls`), the mean of its tokens
            (`mean`), or the last layer's output for the mean of that layer's inputs (`summary`).
        batch_ensemble: Members train one copy of the large weights together, and each has only
            its own biases and factors for every input and output.
        with_length: The head gets one more number, which grows with an answer's windows.
    """
    design = _checked(Design(trained_layers, lora_rank, pooling, batch_ensemble, with_length))
    source = locate(str(name))
    family, encoder = read_encoder(source)
    tokenizer = Tokenizer.of_checkpoint(source.folder, source.name)
    check_vocabulary(source.name, tokenizer.size, encoder)
    return Backbone.of(source.name, source.revision, family, encoder, tokenizer, design)


@dataclass(frozen=True, eq=False)
class Backbone:
    """Get one from `load_backbone`.

    Attributes:
        revision: The hub's commit, or None for a folder.
        lower: The frozen embeddings and layers; None where members run the embeddings.
        upper: The part that members run, whose variables' types say which of them train.
    """

    name: str
    revision: str | None
    family: str
    tokenizer: Tokenizer
    design: Design
    lower: Encoder | None
    upper: Encoder

    @classmethod
    def of(
        cls,
        name: str,
        revision: str | None,
        family: str,
        encoder: Encoder,
        tokenizer: Tokenizer,
        design: Design,
    ) -> Self:
        layers, lower, upper = encoder.config.layers, None, nnx.clone(encoder)
        if design.trained_layers is not None:
            if design.trained_layers > layers:
                raise InputError(f"trained_layers must be at most the {layers} that {name} has.")
            # Members run the last layer even if it is frozen, because it pools.
            lower, upper = upper.split(layers - max(design.trained_layers, 1))
        for path, module in list(nnx.iter_graph(upper)):
            fields = dict(vars(module)) if isinstance(module, nnx.Module) else {}
            for field, weight in fields.items():
                if isinstance(weight, nnx.Variable):
                    kind = _variable_type(design, (*path, field), weight.ndim)
                    setattr(module, field, kind(weight.get_value()))
        return cls(name, revision, family, tokenizer, design, lower, upper)

    @property
    def config(self) -> EncoderConfig:
        return self.upper.config

    @property
    def width(self) -> int:
        """The length of the vector that a head gets."""
        return self.config.width + self.design.with_length

    def with_design(self, **changes: Any) -> "Backbone":
        """The same weights, divided in another way. It takes `load_backbone`'s keywords."""
        parts = [part for part in (self.lower, self.upper) if part is not None]
        layers = {number: layer for part in parts for number, layer in part.layers.items()}
        whole = Encoder(self.config, parts[0].embeddings, layers)
        design = _checked(replace(self.design, **changes))
        return self.of(self.name, self.revision, self.family, whole, self.tokenizer, design)

    def vocabulary(
        self, words: Sequence[int] | np.ndarray | None = None, size: int | None = None
    ) -> Vocabulary | None:
        """The tokens whose embeddings train, by default all, in a table of at least `size`."""
        if not self.design.trains_words:
            return None
        words = np.arange(self.config.vocabulary) if words is None else np.asarray(words)
        return Vocabulary.of(words, self.config.vocabulary, max(size or 0, len(words)))

    def member(
        self, make_head: MakeHead, rngs: nnx.Rngs, words: Sequence[int] | np.ndarray | None = None
    ) -> Member:
        """A new member, for `init_ensemble`. Only the embeddings of `words` train, if given."""
        return Member(self.upper, self.design, make_head, rngs, self.vocabulary(words))

    def frozen_only(self) -> "Backbone":
        """With only the shapes of the weights that members train, as they have their own."""
        upper = nnx.clone(self.upper)
        for weight in variables_by_path(upper).values():
            if not isinstance(weight, Shared):
                weight.set_value(jax.ShapeDtypeStruct(weight.shape, weight.dtype))
        return replace(self, upper=upper)

    def frozen_weights(self) -> dict[str, nnx.Variable]:
        """What no member trains, by path."""
        weights = {} if self.lower is None else variables_by_path(self.lower)
        upper = variables_by_path(self.upper)
        weights.update({path: w for path, w in upper.items() if isinstance(w, Shared)})
        return weights

    def description(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": self.revision,
            "family": self.family,
            "config": asdict(self.config),  # type: ignore[call-overload]
            "design": asdict(self.design),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        return {path: np.asarray(w.get_value()) for path, w in self.frozen_weights().items()}

    @classmethod
    def restore(
        cls, description: dict[str, Any], arrays: dict[str, np.ndarray], tokenizer: Tokenizer
    ) -> Self:
        """From `description` and `arrays`. The result is `frozen_only`."""
        family = description["family"]
        if family not in FAMILIES:
            raise InputError(f"The model's encoder is a {family!r}, which needs a newer jaxuq.")
        encoder = Encoder.unfilled(family, FAMILIES[family].config_class(**description["config"]))
        name, revision = description["name"], description["revision"]
        backbone = cls.of(
            name, revision, family, encoder, tokenizer, Design(**description["design"])
        )
        for path, weight in backbone.frozen_weights().items():
            weight.set_value(jax.device_put(arrays.pop(path)))
        return backbone


def _checked(design: Design) -> Design:
    layers = design.trained_layers
    design = replace(
        design,
        trained_layers=None if layers is None else check_number("trained_layers", layers, 0, 1024),
        lora_rank=check_number("lora_rank", design.lora_rank, 0, 1024),
        pooling=check_choice("pooling", design.pooling, POOLINGS),
    )
    if design.lora_rank and design.batch_ensemble:
        raise InputError("lora_rank and batch_ensemble both make members small. Choose one.")
    if design.trained_layers == 0 and (design.lora_rank or design.batch_ensemble):
        raise InputError("With trained_layers=0, lora_rank and batch_ensemble have no layer.")
    return design


def _variable_type(design: Design, path: tuple[Any, ...], axes: int) -> type[nnx.Variable]:
    # The table of words never trains: members keep changes to a few of its rows.
    if design.lora_rank or design.trained_layers == 0 or path == ("embeddings", "words"):
        return Shared
    return Tied if design.batch_ensemble and axes > 1 else nnx.Param
