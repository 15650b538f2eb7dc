"""Checking what `fit` is given, before anything slow starts. Each message names its argument."""

from collections.abc import Sized
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxuq.core.errors import InputError
from jaxuq.text.member import Loss, MakeHead
from jaxuq.training.batches import read_rows
from jaxuq.training.state import MEMBER_AXIS
from jaxuq.training.variables import Tied

# A number of answers that no head's output is likely to share.
_TRIAL_ANSWERS = 13


class Coupling(NamedTuple):
    """Why members cannot train apart: a head's `Tied` weights, or a loss on the member axis."""

    by_weights: bool
    by_loss: bool


INDEPENDENT = Coupling(False, False)


def count_texts(texts: Any) -> int:
    if isinstance(texts, str) or not isinstance(texts, Sized) or not len(texts):
        raise InputError("texts must be a list with one string for each answer, and not be empty.")
    return len(texts)


def read_targets(targets: Any, answers: int) -> Any:
    targets, rows = read_rows("targets", targets)
    if rows != answers:
        raise InputError(f"There are {answers} texts, but targets has {rows} rows.")
    return targets


def read_split(
    rows: Any, validation_rows: Any, members: int, answers: int
) -> tuple[list[np.ndarray], list[np.ndarray] | None]:
    """Each member's answers to train on and to validate on; None where no member validates."""
    training = [np.arange(answers)] * members
    if rows is not None:
        training = _member_rows("rows", rows, members, answers)
    if idle := [number for number, own in enumerate(training) if not len(own)]:
        raise InputError(f"rows leaves member {idle[0]} with no answer to train on.")
    if validation_rows is None:
        return training, None
    held_out = _member_rows("validation_rows", validation_rows, members, answers)
    return training, held_out if any(map(len, held_out)) else None


def _member_rows(name: str, rows: Any, members: int, answers: int) -> list[np.ndarray]:
    """Each member's answer numbers, from boolean `[member, answer]` or from lists of numbers."""
    wanted = f"{name} must be boolean [member, answer], here ({members}, {answers})"
    each = [np.asarray(own) for own in rows] if np.iterable(rows) else []
    if len(each) != members or any(own.ndim != 1 for own in each):
        raise InputError(f"{wanted}, but does not have one row for each of the {members} members.")
    for number, own in enumerate(each):
        if own.dtype == bool:
            if len(own) != answers:
                raise InputError(f"{wanted}, but {name}[{number}] has {len(own)} entries.")
            each[number] = np.flatnonzero(own)
        elif len(own) == answers > 2 and np.isin(own, (0, 1)).all():
            raise InputError(f"{wanted}, not of 0 and 1. Convert it with astype(bool).")
        elif len(own) and not (own.dtype.kind in "iu" and 0 <= own.min() <= own.max() < answers):
            raise InputError(f"{wanted}, or hold each member's answer numbers, from 0.")
    return [own.astype(int) for own in each]


def read_each(name: str, value: Any, members: int, least: float, most: float) -> np.ndarray:
    """One number, or one for each member. They are whole where `least` is an int."""
    array = np.asarray(value)
    kinds = "iu" if isinstance(least, int) else "iuf"
    if array.shape not in ((), (members,)):
        raise InputError(f"{name} must be one number, or one for each of the {members} members.")
    if array.dtype.kind not in kinds or not ((least <= array) & (array <= most)).all():
        raise InputError(f"{name} must be from {least} to {most}, not {value!r}.")
    return array


def try_head_and_loss(make_head: MakeHead, loss: Loss, width: int, targets: Any) -> Coupling:
    """Run them on shapes alone, which computes nothing."""
    some = jax.tree.map(lambda leaf: leaf[np.arange(_TRIAL_ANSWERS) % len(leaf)], targets)
    found = {}

    def trial(targets: Any) -> None:
        head = make_head(width, nnx.Rngs(0))
        if not isinstance(head, nnx.Module):
            raise InputError(f"make_head must return a Flax NNX module, not {type(head).__name__}.")
        found["tied"] = bool(nnx.state(head, Tied))
        outputs = head(jnp.zeros((_TRIAL_ANSWERS, width)))
        if any(jnp.shape(leaf)[:1] != (_TRIAL_ANSWERS,) for leaf in jax.tree.leaves(outputs)):
            raise InputError(
                "make_head's module must keep the answers on axis 0 of every output, but for "
                f"{_TRIAL_ANSWERS} answers it gave {jax.tree.map(jnp.shape, outputs)}."
            )
        check_one_value_each("loss", loss(outputs, targets), _TRIAL_ANSWERS)

    try:
        jax.eval_shape(trial, some)
        return Coupling(found["tied"], by_loss=False)
    except NameError as error:
        if "unbound axis name" not in str(error):
            raise
    jax.eval_shape(jax.vmap(trial, (None,), axis_name=MEMBER_AXIS, axis_size=2), some)
    return Coupling(found["tied"], by_loss=True)


def check_one_value_each(name: str, values: Any, answers: int) -> None:
    shape = getattr(values, "shape", type(values).__name__)
    if shape != (answers,):
        advice = "Sum over its other axes, and do not average over the answers."
        if shape == (answers, answers):
            advice = "Arrays of the shapes (n, 1) and (n,) give that; drop the axis with [:, 0]."
        raise InputError(
            f"{name} must return one value an answer, but for {answers} answers it gave {shape}. "
            + advice
        )
