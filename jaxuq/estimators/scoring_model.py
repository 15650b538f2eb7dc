"""A trained scorer's parts, predicting with them, and their files."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import UNSEEN_QUESTION, Prediction
from jaxuq.core.scale import Scale
from jaxuq.core.scale_book import ScaleBook
from jaxuq.core.settings import Settings
from jaxuq.data.packing import Geometry
from jaxuq.estimators.answers import Answers
from jaxuq.estimators.group import Group, Scoring, in_row_order, unscored
from jaxuq.estimators.reuse import Reuse
from jaxuq.estimators.storage import StoredModel
from jaxuq.methods.scoring.grid import Grid
from jaxuq.methods.scoring.table import METHODS
from jaxuq.nn.config import EncoderConfig
from jaxuq.nn.layers import part
from jaxuq.nn.scoring import Architecture
from jaxuq.pretrained.loading import load_tokenizer
from jaxuq.training.checkpoint import fingerprint
from jaxuq.training.members import Members
from jaxuq.training.reader import Encoded, Reader

_ANSWERS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """Everything but the calibration rows.

    Attributes:
        origin: The encoder's name and revision, the preset, and the rows used.
    """

    method: str
    settings: Settings
    origin: dict[str, Any]
    scales: ScaleBook
    has_references: bool
    reader: Reader
    groups: list[Group]

    def predict(self, answers: Answers, reuse: Reuse) -> Prediction:
        """`[row, target]`. Duplicate answers are encoded once."""
        if self.has_references != (answers.references is not None):
            trained = "with" if self.has_references else "without"
            raise InputError(f"The model was trained {trained} references, and must be used so.")
        distinct, places = answers.distinct()
        parts, rows = [], []
        for group, block in self._blocks(distinct):
            parts.append(self._predict_block(group, distinct.take(block), reuse))
            rows.append(block)
        unseen = np.flatnonzero(~np.isin(distinct.questions, list(self.scales)))
        like = parts[0] if parts else self._predict_blank(reuse)
        parts.append(unscored(like, len(unseen), UNSEEN_QUESTION))
        return in_row_order(parts, [*rows, unseen]).rows(places)

    def scoring(self, group: Group, answers: Answers, encoded: Encoded, reuse: Reuse) -> Scoring:
        samples = self.settings.dropout_samples
        return Scoring(group, METHODS[self.method], self.reader, answers, encoded, samples, reuse)

    def encode(self, answers: Answers, reuse: Reuse) -> Encoded:
        reader, lists = self.reader, answers.lists()
        key = (self.origin["encoder"], reader.architecture.shared_layers, reader.geometry)
        return reuse.once((*key, fingerprint(lists)), lambda: reader.encode(reader.cut(*lists)))

    def _blocks(self, answers: Answers) -> Iterator[tuple[Group, np.ndarray]]:
        for group in self.groups:
            rows = np.flatnonzero(np.isin(answers.questions, group.questions))
            for start in range(0, len(rows), _ANSWERS_AT_ONCE):
                yield group, rows[start : start + _ANSWERS_AT_ONCE]

    def _predict_block(self, group: Group, answers: Answers, reuse: Reuse) -> Prediction:
        scoring = self.scoring(group, answers, self.encode(answers, reuse), reuse)
        return scoring.predict(np.arange(len(answers)))

    def _predict_blank(self, reuse: Reuse) -> Prediction:
        """Shows which fields this method has, where no answer can be scored."""
        group = self.groups[0]
        blank = Answers.read([""], group.questions[:1], [""] if self.has_references else None)
        return self._predict_block(group, blank, reuse)

    def description(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "settings": asdict(self.settings) | {"checkpoint_seconds": None},
            "origin": self.origin,
            "scales": {
                question: list(map(str, scales)) for question, scales in self.scales.items()
            },
            "has_references": self.has_references,
            "architecture": asdict(self.reader.architecture),
            "geometry": asdict(self.reader.geometry),
            "groups": [group.questions for group in self.groups],
        }

    def arrays(self) -> dict[str, Any]:
        files: dict[str, Any] = {"encoder": self.reader.frozen}
        for number, group in enumerate(self.groups):
            states = {f"target{t}": state for t, state in enumerate(group.fitted)}
            states |= {"familiar": group.familiar, "members": {"words": group.members.words}}
            files[f"members-{number}"] = group.members.load
            files[f"fitted-{number}"] = {
                f"{owner}.{name}": array
                for owner, state in states.items()
                for name, array in state.items()
            }
        return files

    def write_tokenizer(self, folder: Path) -> None:
        self.reader.tokenizer.save_pretrained(folder / "tokenizer")

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        """Members stay on disk until their question is asked for."""
        saved = stored.description
        if saved["method"] not in METHODS:
            raise InputError(f"The model's method {saved['method']!r} needs a newer jaxuq.")
        settings = Settings.read(saved["settings"])
        scales = {
            question: list(map(Scale.parse, texts)) for question, texts in saved["scales"].items()
        }
        encoder = EncoderConfig(**saved["architecture"]["encoder"])
        architecture = Architecture(**saved["architecture"] | {"encoder": encoder})
        stored.verify("tokenizer/")
        reader = Reader(
            load_tokenizer(stored.path / "tokenizer", str(stored.path)),
            architecture,
            stored.arrays("encoder"),
            Geometry(**saved["geometry"]),
            settings.cache_megabytes << 20,
        )
        groups = []
        for number, questions in enumerate(saved["groups"]):
            arrays = stored.arrays(f"fitted-{number}")
            members = Members(partial(stored.arrays, f"members-{number}"), arrays["members.words"])
            fitted = [part(arrays, f"target{t}") for t in range(architecture.targets)]
            grid = Grid([scales[question] for question in questions])
            groups.append(Group(questions, grid, members, fitted, part(arrays, "familiar")))
        return cls(
            saved["method"],
            settings,
            saved["origin"],
            scales,
            saved["has_references"],
            reader,
            groups,
        )
