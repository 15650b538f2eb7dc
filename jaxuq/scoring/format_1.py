"""Reading the scorers and checkpoints of format 1, whose weights had flat names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from jaxuq.core import StoredModel
from jaxuq.methods.scoring.heads import LinearHead
from jaxuq.scoring.plan import ScorerPlan
from jaxuq.text.encoders.encoder import flat_name
from jaxuq.text.member import Vocabulary
from jaxuq.training.checkpoint import as_repr, fingerprint
from jaxuq.training.hosts import from_first_process
from jaxuq.training.single_file import SingleFile

# A member's weights outside its encoder: the path now, and the name then.
_OTHER_NAMES = {
    "head/kernel": "head.kernel",
    "head/bias": "head.bias",
    "head/length_weights": "head.extent",
    "word_changes": "embeddings.word_changes",
}


@dataclass(frozen=True)
class ScorerFolder(StoredModel):
    """A scorer's folder of format 1, which reads as one of today's format."""

    @classmethod
    def of(cls, stored: StoredModel) -> Self:
        saved = stored.description
        old, origin = saved["architecture"], saved["origin"]
        frozen = old["shared_layers"]
        backbone = {
            "name": origin["encoder"],
            "revision": origin["revision"],
            "family": "bert",
            "config": old["encoder"],
            "design": {
                "trained_layers": old["encoder"]["layers"] - frozen if frozen else None,
                "lora_rank": old["lora_rank"],
                "pooling": old["pooling"],
                "with_length": True,
            },
        }
        return cls(
            stored.path, stored.kind, saved | {"backbone": backbone, "classes": old["classes"]}
        )

    def arrays(self, stem: str) -> dict[str, np.ndarray]:
        arrays = super().arrays(stem)
        if stem == "encoder":
            return {_encoder_path(name): array for name, array in arrays.items()}
        if stem.startswith("members-"):
            words = super().arrays(stem.replace("members", "fitted"))["members.words"]
            return member_arrays(
                arrays, words, self.description["backbone"]["config"]["vocabulary"]
            )
        return {name.replace("familiar.", "word_rarity."): array for name, array in arrays.items()}


def member_arrays(
    old: dict[str, np.ndarray], words: np.ndarray, tokens: int
) -> dict[str, np.ndarray]:
    """As `TextEnsemble.arrays` names them. `words` are the tokens whose embeddings trained."""
    paths = {name: path for path, name in _OTHER_NAMES.items()}
    arrays = {
        f"params/{paths.get(name) or 'encoder/' + _encoder_path(name)}/value": array
        for name, array in old.items()
    }
    if "embeddings.word_changes" in old:
        size = old["embeddings.word_changes"].shape[1]
        arrays["shared/word_rows/value"] = Vocabulary.of(words, tokens, size).rows
    # Only usable members were saved, and nothing of how their training went.
    members = len(old["head.bias"])
    return arrays | {
        "history/alive": np.ones(members, bool),
        "history/steps": np.zeros(members, np.int32),
        "history/validation_loss": np.full(members, np.inf, np.float32),
    }


def has_checkpoint(folder: Path) -> bool:
    """Whether `folder` holds a run that format 1 began. Only the first process wrote those."""
    found = any(SingleFile.format_of(path) == "1" for path in folder.glob("*.safetensors"))
    return bool(from_first_process(found))


def remember_origin(folder: Path) -> None:
    """Keep `has_checkpoint` true after newer saves have replaced the files of format 1."""
    SingleFile(folder / "began.safetensors", identity="").write({"format": np.ones(1)}, version=1)


def state_leaf_name(name: str) -> str:
    """What a checkpoint of format 1 called a leaf of the training state.

    >>> state_leaf_name("opt_state/1/mu/encoder/layers/3/query/kernel/value")
    'opt_state/1/mu/own/layer3.query_kernel/value'
    """
    found = re.fullmatch(r"(.+?)/((?:encoder|head|word_changes).*)/value", name)
    if found is None:
        return name
    owner, path = found.groups()
    return f"{owner}/own/{_OTHER_NAMES.get(path) or flat_name(path.removeprefix('encoder/'))}/value"


def training_identity(plan: ScorerPlan, number: int) -> str:
    """A digest of all that decides how a group's members train, but for their number.

    It spells the settings out as format 1 did, so that its checkpoints are still known.
    """
    request, method, backbone = plan.request, plan.method, plan.backbone
    config, design = backbone.config, backbone.design
    architecture = as_repr(
        "Architecture",
        encoder=as_repr("EncoderConfig", **backbone.description()["config"]),
        shared_layers=config.layers - (design.trained_layers or config.layers),
        word_rows=plan.word_table_rows,
        lora_rank=design.lora_rank,
        pooling=design.pooling,
        targets=plan.scores.shape[1],
        classes=plan.classes,
    )
    recipe = as_repr(
        "Recipe",
        objective=method.objective,
        members=0,
        epochs=request.epochs,
        learning_rate=plan.learning_rate,
        member_share=request.settings.member_share,
        seed=request.seed,
    )
    words = backbone.frozen_weights()["embeddings/words"].get_value()
    plain_members = method.make_head is LinearHead and not method.batch_ensemble
    return fingerprint(
        *(plan.answers.lists(), plan.answers.questions, plan.scores, plan.scales),
        *(plan.origin, architecture, plan.geometry, recipe),
        *(request.settings.validation, plan.precision == "bfloat16", number),
        np.asarray(words)[:1000],
        *([] if plain_members else [request.method]),
        *([plan.consensus] if "rater_scores" in plan.origin["rows"] else []),
    )


def _encoder_path(name: str) -> str:
    """Undoes `flat_name`."""
    owner, _, weight = name.partition(".")
    return f"{owner.replace('layer', 'layers/')}/{'/'.join(weight.rsplit('_', 1))}"
