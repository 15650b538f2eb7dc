"""Fine-tuning one ensemble of scoring members."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxuq.core.errors import InputError
from jaxuq.data.splits import Split
from jaxuq.nn.config import Compute
from jaxuq.nn.scoring import Architecture, ScoringNetwork, initial_weights
from jaxuq.training.batches import MemberBatches
from jaxuq.training.checkpoint import Checkpoint
from jaxuq.training.layout import Layout, to_host
from jaxuq.training.loop import Plan, train
from jaxuq.training.members import read_answers, word_rows
from jaxuq.training.objective import Objective, Targets, starting_bias
from jaxuq.training.optimizer import scheduled_adamw, with_schedule
from jaxuq.training.reader import Encoded, Reader
from jaxuq.training.state import EnsembleState, init_ensemble
from jaxuq.training.step import Step, make_train_steps

logger = logging.getLogger(__name__)

STEPS_PER_CALL = 8
# A small table needs more epochs to make the steps that fine-tuning takes.
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_STEPS = 4, 20, 160


@dataclass(frozen=True)
class Recipe:
    """How to train. With `epochs` None they follow from the number of rows."""

    objective: Objective
    members: int
    epochs: int | None
    learning_rate: float
    member_share: float
    seed: int


class Programs(NamedTuple):
    start: Callable[..., EnsembleState]
    steps: Step


@lru_cache(maxsize=8)
def programs(
    architecture: Architecture, objective: Objective, members: int, compute: Compute, layout: Layout
) -> Programs:
    """The jitted functions for one shape of model. Whatever varies by question is an argument."""
    optimizer = scheduled_adamw()

    @jax.jit
    def start_members(
        pretrained: Any, frozen: Any, bias: Any, seed: Any, steps: Any, rate: Any
    ) -> Any:
        def make_member(rngs: nnx.Rngs) -> ScoringNetwork:
            own = pretrained | initial_weights(architecture, bias, rngs.params())
            return ScoringNetwork(architecture, compute, own, frozen)

        state = init_ensemble(make_member, optimizer, jax.random.key(seed), members)
        state = with_schedule(state, steps=steps, learning_rate=rate)
        return layout.pin_members(state.replace(shared=None)).replace(shared=state.shared)

    return Programs(start_members, make_train_steps(objective, optimizer, layout=layout))


def fine_tune(
    reader: Reader,
    pretrained: dict[str, np.ndarray],
    encoded: Encoded,
    words: np.ndarray,
    targets: Targets,
    split: Split,
    recipe: Recipe,
    *,
    compute: Compute,
    layout: Layout,
    checkpoint: Checkpoint | None = None,
    label: str = "Training",
) -> dict[str, np.ndarray]:
    """Each member's weights at its best epoch, stacked."""
    architecture = reader.architecture
    source = MemberBatches(
        encoded, targets, split.train, reader.geometry, share=recipe.member_share, seed=recipe.seed
    )
    if too_long := source.too_long():
        logger.warning(
            "%d answers are longer than a batch, so training reads only their first %d tokens. "
            "Scoring reads them whole. A larger batch_size would train on more.",
            too_long,
            reader.geometry.rows * reader.geometry.length,
        )
    enough = math.ceil(_WANTED_STEPS / source.steps_per_epoch)
    epochs = recipe.epochs or min(max(enough, _LEAST_EPOCHS), _MOST_EPOCHS)
    plan = Plan(epochs, source.steps_per_epoch, STEPS_PER_CALL)
    logger.info(
        "%s: %d answers, %d epochs of %d steps.",
        label,
        len(split.train),
        epochs,
        plan.steps_per_epoch,
    )
    rows = word_rows(architecture, words)

    def batches(epoch: int, first: int) -> dict[str, np.ndarray]:
        steps = range(first, first + STEPS_PER_CALL)
        return source.arrays(recipe.members, epoch, steps, rows, layout.data_shards)

    def validate(state: EnsembleState) -> np.ndarray:
        read = read_answers(reader, _own(state), words, encoded, split.validation, layout=layout)
        return recipe.objective.validation_error(read.outputs, targets, split.validation)

    start, steps = programs(architecture, recipe.objective, recipe.members, compute, layout)
    trained = {name: weight for name, weight in pretrained.items() if architecture.trains(name)}
    state = start(
        *layout.place((trained, reader.read_by_members)),
        starting_bias(targets, split.train, architecture.classes),
        np.uint32(recipe.seed),
        plan.steps,
        recipe.learning_rate,
    )
    state = train(
        state,
        steps,
        batches,
        plan,
        validate=validate,
        checkpoint=checkpoint,
        layout=layout,
        label=label,
    )
    weights, usable = to_host((_own(state), state.best_loss))
    usable = np.isfinite(usable) & (to_host(state.step) >= plan.steps_per_epoch)
    if usable.all():
        return weights
    if not usable.any():
        raise InputError("No member finished an epoch with a finite loss. Lower the learning_rate.")
    logger.warning("%d members did not finish an epoch, and are left out.", (~usable).sum())
    return {name: weight[usable] for name, weight in weights.items()}


def _own(state: EnsembleState) -> dict[str, jax.Array]:
    return nnx.to_pure_dict(state.params)["own"]
