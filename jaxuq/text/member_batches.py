"""Each member's training batches: a pure function of its rows, its seed and the epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxuq.text.batch import Batch
from jaxuq.text.encoding import EncodedAnswers
from jaxuq.text.packing import Packed, Places, lay_out, pack
from jaxuq.training.batches import BatchSource


class MemberBatches:
    """Packed batches for `make_train_step`, with members on axis 0.

    An epoch is the steps that a member's answers fill. All batches are full, so a few answers
    are read twice or not at all in any one epoch.

    Args:
        targets: A tree of NumPy arrays with a row for each answer.
        rows: For each member, the numbers of its answers.
        seed: One for all members, or one for each.
        steps_per_epoch: In place of what each member's answers fill.
        row_multiple: Empty rows make each batch's rows a multiple of this.
    """

    def __init__(
        self,
        answers: EncodedAnswers,
        targets: Any,
        rows: Sequence[np.ndarray],
        seed: ArrayLike = 0,
        *,
        steps_per_epoch: ArrayLike | None = None,
        row_multiple: int = 1,
    ) -> None:
        self.answers, self.targets, self.rows = answers, targets, rows
        self._lengths = answers.windows.lengths.tolist()
        self._padded = answers.geometry.with_rows_in_multiples(row_multiple)
        seeds = np.broadcast_to(seed, len(rows)).tolist()
        numbers = [0] * len(rows) if np.ndim(seed) else range(len(rows))
        self._seeds = list(zip(seeds, numbers, strict=True))
        if steps_per_epoch is None:
            steps_per_epoch = [steps_to_read(answers, own) for own in rows]
        self.steps_per_epoch = np.broadcast_to(steps_per_epoch, len(rows))
        self._latest: dict[int, tuple[int, list[Packed]]] = {}

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """`[member, row, ...]` for each step. A member with fewer steps starts over."""
        for step in range(self.steps_per_epoch.max()):
            yield jax.tree.map(lambda leaf: leaf[:, 0], self.steps(epoch, range(step, step + 1)))

    def source(self, steps_per_call: int) -> BatchSource:
        """For `fit_ensemble`."""

        def make(epoch: int, first: int) -> Batch:
            return self.steps(epoch, range(first, first + steps_per_call))

        return BatchSource(make, self.steps_per_epoch, steps_per_call)

    def steps(self, epoch: int, steps: range) -> Batch:
        """`[member, step, row, ...]`."""
        windows, geometry = self.answers.windows, self._padded
        own_batches = (self.packed(member, epoch) for member in range(len(self.rows)))
        each = [
            [lay_out(batches[step % len(batches)], windows, geometry) for step in steps]
            for batches in own_batches
        ]
        places = Places(*(np.array([[one[n] for one in own] for own in each]) for n in range(4)))

        slots = places.windows.reshape(*places.windows.shape[:2], -1)
        answers = windows.owners[slots]
        later = np.where(slots >= 0, slots - windows.firsts[answers], 0)
        starts = (slots >= 0) & (later == 0)
        # An answer's windows start consecutive rows, so its first lies `later` rows above.
        first_slot = np.arange(slots.shape[-1]) - later * geometry.slots
        owners = np.take_along_axis(starts.cumsum(-1) - 1, first_slot, -1)
        real = starts.sum(-1, keepdims=True)
        repeated = np.arange(slots.shape[-1]) % real
        start_slots = np.take_along_axis(np.argsort(~starts, -1, kind="stable"), repeated, -1)
        chosen = np.take_along_axis(answers, start_slots, -1)

        # An answer that is longer than a whole batch is read only in part.
        room = self.answers.geometry.rows * geometry.length
        shares = windows.lengths[slots] / np.minimum(windows.answer_lengths[answers], room)
        return replace(
            self.answers.batch(places),
            shares=np.float32(shares * (slots >= 0)).reshape(places.windows.shape),
            owners=owners.astype(np.int32).reshape(places.windows.shape),
            real=np.arange(slots.shape[-1]) < real,
            lengths=np.float32(windows.answer_lengths[chosen] / geometry.length),
            targets=jax.tree.map(lambda leaf: leaf[chosen], self.targets),
        )

    def packed(self, member: int, epoch: int) -> list[Packed]:
        """The member's answers in a new order. A second order fills what is left of the end."""
        if member not in self._latest or self._latest[member][0] != epoch:

            def stream() -> Iterator[range]:
                for lap in count(1):
                    generator = np.random.default_rng([*self._seeds[member], epoch, lap])
                    for answer in generator.permutation(self.rows[member]):
                        yield _trained_windows(self.answers, answer)

            batches = pack(stream(), self._lengths, self.answers.geometry)
            self._latest[member] = epoch, list(islice(batches, self.steps_per_epoch[member]))
        return self._latest[member][1]


def steps_to_read(answers: EncodedAnswers, rows: np.ndarray) -> int:
    """How many training batches the answers with these numbers fill."""
    items = (_trained_windows(answers, answer) for answer in rows)
    return sum(1 for _ in pack(items, answers.windows.lengths.tolist(), answers.geometry))


def _trained_windows(answers: EncodedAnswers, answer: int) -> range:
    return answers.windows.of_answer(answer)[: answers.geometry.rows]
