"""How a run that an earlier release began goes on, so that it ends as it would have there."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxuq.core.identity import fingerprint
from jaxuq.core.migrations import FORMAT


@dataclass(frozen=True)
class Recipe:
    """The choices in which runs differ by the release that began them. The defaults are today's.

    Attributes:
        began: The format that began the run. Each of its later saves records it.
        fills_batches: Whether every batch is filled, and has `fixed_rows`.
        one_rate: Whether a head learns at the encoder's rate.
        settings: A scorer's settings that hold, whatever it is given.
        encoders: The default encoders that stand in for today's.
        methods: By a scoring method's name, changes to its fields.
        joins_copies: Whether copies of a record stay on one side of a split.
    """

    began: int = FORMAT
    fills_batches: bool = False
    one_rate: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    encoders: dict[str, str] = field(default_factory=dict)
    methods: dict[str, dict[str, Any]] = field(default_factory=dict)
    joins_copies: bool = True

    def fixed_rows(self, lengths: np.ndarray, rows: int, length: int) -> int:
        """A batch's rows for texts of these `lengths`, where today it has `rows` of `length`."""
        if not self.fills_batches:
            return rows
        longest = math.ceil(lengths.max() / length) + int(lengths.max() > 2 * length)
        return max(rows, min(longest, 16))

    def identity(self, trainer: str, **facts: Any) -> str:
        """A digest of the `facts` that decide a run of "module", "text", "scorer" or "table"."""
        if self.began == FORMAT:
            return fingerprint(trainer, facts)
        return _digest_of_reprs(*_SPELLINGS[trainer](**facts))


def recipe_of(began: int) -> Recipe:
    if began > 1:
        return Recipe(began, fills_batches=began < FORMAT, one_rate=began < FORMAT)
    return Recipe(
        began,
        fills_batches=True,
        one_rate=True,
        settings={"folds": 0, "keep_html": True, "check_gaming": False},
        encoders={"FacebookAI/roberta-base": "google-bert/bert-base-uncased"},
        methods={"hybrid": {"reads_training": 0, "reads_context": False}},
        joins_copies=False,
    )


# Formats 1 and 2 hashed the reprs of their own records. The rest of this file spells those out.


def _module(batches: Any, held_out: Any, own: Any, same_batch: Any, patience: Any) -> list[Any]:
    return [batches, *held_out, *own, same_batch, patience]


def _text(backbone: Any, shape: Any, schedule: Any, data: Any, split: Any, more: Any) -> list[Any]:
    # No earlier run had any of `more`, so one that gives any is another run.
    given = [name for name, value in more.items() if value is not None]
    return [backbone, _record("Geometry", **vars(shape)), *schedule, *data, *split, *given]


def _table(method: Any, seed: int, members: int, rounds: Any, x: Any, y: Any) -> list[Any]:
    plan = dict(zip(("epochs", "steps_per_epoch", "steps_per_call"), rounds, strict=True))
    return [method, seed, members, _record("Plan", **plan, patience=None), x, y]


def _scorer(training: dict[str, Any], members: int) -> list[Any]:
    config, design = (training["backbone"][part] for part in ("config", "design"))
    architecture = _record(
        "Architecture",
        encoder=_record("EncoderConfig", **config),
        shared_layers=config["layers"] - (design["trained_layers"] or config["layers"]),
        word_rows=training["word_table_rows"],
        lora_rank=design["lora_rank"],
        pooling=design["pooling"],
        targets=training["scores"].shape[1],
        classes=training["classes"],
    )
    later = {name: training[name] for name in ("epochs", "learning_rate", "member_share", "seed")}
    digest = _digest_of_reprs(
        *(training[name] for name in ("answers", "questions", "scores", "scales", "origin")),
        architecture,
        _record("Geometry", **vars(training["shape"])),
        _record("Recipe", objective=training["objective"], members=0, **later),
        *(training[name] for name in ("validation", "bfloat16", "group", "embeddings")),
        *(training[name] for name in ("own_head", "consensus") if training[name] is not None),
    )
    return [(digest, members)]


_SPELLINGS: dict[str, Any] = {"module": _module, "text": _text, "table": _table, "scorer": _scorer}


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _record(name: str, /, **fields: Any) -> str:
    return _Verbatim(f"{name}({', '.join(f'{key}={value!r}' for key, value in fields.items())})")


def _digest_of_reprs(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(repr(part.shape if is_array else part).encode())
        digest.update(part.tobytes() if is_array else b"")
    return digest.hexdigest()
