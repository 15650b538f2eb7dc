"""A run before its first step: the plan, the batches, and members built where they train."""

import logging
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx

from jaxuq.core.errors import InputError
from jaxuq.text.arguments import INDEPENDENT, Coupling
from jaxuq.text.backbone import Backbone
from jaxuq.text.compute import Compute
from jaxuq.text.encoding import EncodedAnswers
from jaxuq.text.ensemble import with_backbone, without_backbone
from jaxuq.text.member import BatchLoss, Design, Loss, MakeHead, Member, Vocabulary
from jaxuq.text.member_batches import MemberBatches
from jaxuq.text.packing import bucket
from jaxuq.text.planning import Options, plan_training
from jaxuq.training.layout import MEMBERS, Layout
from jaxuq.training.optimizer import scheduled_adamw, with_schedule
from jaxuq.training.state import EnsembleState, init_ensemble

logger = logging.getLogger(__name__)
_ADAMW, _ADAMW_IN_16_BITS = scheduled_adamw(), scheduled_adamw(momentum_type=jax.numpy.bfloat16)


class Run(NamedTuple):
    """What `fit_ensemble` needs."""

    state: EnsembleState
    loss: BatchLoss
    optimizer: optax.GradientTransformation
    batches: MemberBatches
    layout: Layout


def prepare(
    backbone: Backbone,
    make_head: MakeHead,
    loss: Loss,
    answers: EncodedAnswers,
    targets: Any,
    rows: list[np.ndarray],
    *,
    epochs: int,
    learning_rate: np.ndarray,
    seed: np.ndarray,
    options: Options,
    coupling: Coupling = INDEPENDENT,
) -> Run:
    """From `fit`'s arguments, checked. There is a member for each entry of `rows`."""
    trained_on = np.unique(np.concatenate(rows))
    _warn_of_long_answers(answers, trained_on)
    words = answers.words(trained_on)
    vocabulary = options.vocabulary or backbone.vocabulary(words, bucket(len(words), least=256))
    table_rows = vocabulary.size if vocabulary else 0
    compute, layout = plan_training(
        backbone, answers.geometry, len(rows), table_rows, options, coupled=any(coupling)
    )
    batches = MemberBatches(
        answers.on_device(layout),
        targets,
        rows,
        # A mean over members needs all of them to read the same answers.
        np.full(len(rows), seed.flat[0]) if coupling.by_loss else seed,
        steps_per_epoch=options.steps_per_epoch,
        row_multiple=layout.row_shards,
    )
    state = _start_members(
        backbone,
        make_head,
        vocabulary,
        optimizer_for(compute),
        layout,
        seed=seed,
        steps=epochs * batches.steps_per_epoch,
        learning_rate=learning_rate,
        keep_program=options.keep_programs,
    )
    return Run(state, BatchLoss(loss, compute), optimizer_for(compute), batches, layout)


def optimizer_for(compute: Compute) -> optax.GradientTransformation:
    return _ADAMW_IN_16_BITS if compute.stores_16_bits else _ADAMW


def _start_members(
    backbone: Backbone,
    make_head: MakeHead,
    vocabulary: Vocabulary | None,
    optimizer: optax.GradientTransformation,
    layout: Layout,
    *,
    seed: np.ndarray,
    steps: np.ndarray,
    learning_rate: np.ndarray,
    keep_program: bool = False,
) -> EnsembleState:
    """A state with a member for each of `steps`. No device ever holds them all."""
    graph, weights = nnx.split(backbone.upper)
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(weights)):
        raise InputError("backbone is a trained ensemble's, and lacks its layers. Load it anew.")
    members = len(steps)
    with_spares = np.r_[:members, [0] * layout.spares(members)].astype(int)
    if not isinstance(make_head, jax.tree_util.Partial):
        make_head = jax.tree_util.Partial(make_head)
    word_rows, words = (None, 0) if vocabulary is None else vocabulary
    make_program = _kept_program if keep_program else _program
    weights, word_rows = layout.place((weights, word_rows))
    state = make_program(graph, backbone.design, words, optimizer, layout)(
        weights,
        word_rows,
        make_head,
        (seed[with_spares] if seed.ndim else seed).astype(np.uint32),
        steps[with_spares].astype(np.int32),
        np.broadcast_to(learning_rate, members)[with_spares].astype(np.float32),
    )
    shared = with_backbone(state.shared, replace(backbone, upper=nnx.merge(graph, weights)))
    return state.replace(shared=shared, spares=layout.spares(members))


def _program(
    graph: nnx.GraphDef,
    design: Design,
    words: int,
    optimizer: optax.GradientTransformation,
    layout: Layout,
) -> Any:
    @jax.jit
    def start(
        weights: Any, word_rows: Any, make_head: Any, seed: Any, steps: Any, rate: Any
    ) -> Any:
        def make_member(rngs: nnx.Rngs) -> Member:
            vocabulary = Vocabulary(word_rows, words) if words else None
            return Member(nnx.merge(graph, weights), design, make_head, rngs, vocabulary)

        key = jax.vmap(jax.random.key)(seed) if seed.ndim else jax.random.key(seed)
        state = init_ensemble(make_member, optimizer, key, len(steps))
        state = with_schedule(state, steps=steps, learning_rate=rate)
        # Returning the frozen weights would copy them, and they can be most of the memory.
        state = state.replace(shared=without_backbone(state.shared))
        return state.with_stacked(layout.pin(state.stacked(), MEMBERS))

    return start


_kept_program = lru_cache(maxsize=8)(_program)


def _warn_of_long_answers(answers: EncodedAnswers, rows: np.ndarray) -> None:
    geometry = answers.geometry
    if too_long := int((np.diff(answers.windows.firsts)[rows] > geometry.rows).sum()):
        logger.warning(
            "%d answers are longer than a batch, so training reads only their first %d tokens. "
            "Scoring reads them whole. A larger batch_size would train on more.",
            too_long,
            geometry.rows * geometry.length,
        )
