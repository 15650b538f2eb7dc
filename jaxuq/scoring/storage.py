"""A `ScoringModel` as the description and the arrays of a model folder."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from jaxuq import text
from jaxuq.core import Scale, StoredModel
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.method import State
from jaxuq.methods.scoring.registry import METHODS
from jaxuq.scoring.gaming.defence import Defence
from jaxuq.scoring.model import Group, ScoringModel
from jaxuq.scoring.settings import Settings


def describe(model: ScoringModel) -> dict[str, Any]:
    return {
        "method": model.method_name,
        "settings": asdict(model.settings) | {"checkpoint_seconds": None},
        "origin": model.origin,
        "scales": {question: list(map(str, scales)) for question, scales in model.scales.items()},
        "has_references": model.has_references,
        "backbone": model.backbone.description(),
        "batch_shape": asdict(model.shape),
        "classes": model.classes,
        "groups": [group.questions for group in model.groups],
    }


def arrays_by_file(model: ScoringModel) -> dict[str, Any]:
    """Members are given as functions, so that one ensemble at a time is in memory."""
    files: dict[str, Any] = {"encoder": model.backbone.arrays}
    for number, group in enumerate(model.groups):
        states = {f"target{target}": state for target, state in enumerate(group.fitted)}
        states["word_rarity"] = group.word_rarity
        states["defence"] = {} if group.defence is None else group.defence.arrays()
        files[f"members-{number}"] = lambda group=group: group.load().arrays()
        files[f"fitted-{number}"] = {
            f"{owner}.{name}": array
            for owner, state in states.items()
            for name, array in state.items()
        }
    return files


def restore(stored: StoredModel) -> ScoringModel:
    """Members stay on disk until their question is asked for."""
    saved = stored.description
    METHODS.find(saved["method"], f"To open {stored.path}: this jaxuq")
    scales = {name: list(map(Scale.parse, texts)) for name, texts in saved["scales"].items()}
    model = ScoringModel(
        saved["method"],
        Settings.read(saved["settings"]),
        saved["origin"],
        scales,
        saved["has_references"],
        text.Backbone.restore(stored),
        text.BatchShape(**saved["batch_shape"]),
        saved["classes"],
    )
    groups = []
    for number, questions in enumerate(saved["groups"]):
        load = partial(model.restore_ensemble, partial(stored.arrays, f"members-{number}"))
        arrays = stored.arrays(f"fitted-{number}")
        fitted = [_owned_by(f"target{target}", arrays) for target in range(model.targets)]
        levels = SharedLevels([scales[question] for question in questions])
        word_rarity, of_defence = _owned_by("word_rarity", arrays), _owned_by("defence", arrays)
        defence = Defence.restore(of_defence) if of_defence else None
        groups.append(Group(questions, levels, load, fitted, word_rarity, defence))
    return replace(model, groups=groups)


def _owned_by(owner: str, arrays: State) -> State:
    prefix = f"{owner}."
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}
