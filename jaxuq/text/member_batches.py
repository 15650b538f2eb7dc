"""Each member's training batches: a pure function of its rows, its seed and the epoch."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.checks import check_number
from jaxuq.core.errors import InputError
from jaxuq.text.dealing import Dealer
from jaxuq.text.encoding import EncodedAnswers
from jaxuq.text.packing import Batch, Packed, Places, fill_rows, lay_out
from jaxuq.training.batches import BatchSource

logger = logging.getLogger(__name__)
# Training holds all the activations of a text at once, so it reads no more of one than this.
_MOST_TOKENS = 8192


class MemberBatches:
    """Packed batches for `make_train_step`, with members on axis 0.

    An epoch reads each of a member's texts once, in `ceil(texts / batch_size)` steps of equally
    many. Batches have one shape, but for a step that needs more rows for a very long text.

    Args:
        targets: A tree of NumPy arrays with a row for each text.
        rows: For each member, the numbers of its texts.
        seed: One for all members, or one for each.
        batch_size: The texts a step; by default what `encode` was given.
        fill: Every batch has `answers.shape`, and as many texts as fill it. In any one epoch a
            few texts are then read twice or not at all.
        steps_per_epoch: In place of what reads each member's texts once.
        row_multiple: Empty rows make each batch's rows a multiple of this.

    Attributes:
        shape: That of a usual step.
    """

    def __init__(
        self,
        answers: EncodedAnswers,
        targets: Any,
        rows: Sequence[Any],
        seed: ArrayLike = 0,
        *,
        batch_size: int | None = None,
        fill: bool = False,
        steps_per_epoch: ArrayLike | None = None,
        row_multiple: int = 1,
    ) -> None:
        self.answers, self.targets, self.rows = answers, targets, rows
        self.row_multiple, windows = row_multiple, answers.windows
        self._most_windows = answers.shape.rows if fill else max(_MOST_TOKENS // answers.window, 1)
        self._items = [windows.of_answer(n)[: self._most_windows] for n in range(len(answers))]
        self._lengths = windows.lengths.tolist()
        self.shape = answers.shape
        self._dealer: Dealer | None = None
        if fill and batch_size not in (None, answers.batch_size):
            raise InputError("Filled batches have encode's shape, so give batch_size there.")
        if not fill:
            batch_size = answers.batch_size if batch_size is None else batch_size
            batch_size = check_number("batch_size", batch_size, 1, 4096)
            self._dealer = Dealer(self._items, self._lengths, batch_size)
            self._own_rows = [self._dealer.rows_for(np.asarray(own)) for own in rows]
            self.shape = replace(self._dealer.shape, rows=max(self._own_rows))
        self._roomy_rows = self.shape.rows + max(map(len, self._items))
        seeds = np.broadcast_to(seed, len(rows)).tolist()
        numbers = [0] * len(rows) if np.ndim(seed) else range(len(rows))
        self._seeds = list(zip(seeds, numbers, strict=True))
        if steps_per_epoch is None:
            steps_per_epoch = [self._steps_to_read(own) for own in rows]
        self.steps_per_epoch = np.broadcast_to(steps_per_epoch, len(rows))
        self._latest: dict[int, tuple[int, list[Packed]]] = {}

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """`[member, row, ...]` for each step. A member with fewer steps starts over."""
        for step in range(self.steps_per_epoch.max()):
            yield jax.tree.map(lambda leaf: leaf[:, 0], self.steps(epoch, [step]))

    def source(self, steps_per_call: int) -> BatchSource:
        """For `fit_ensemble`. A step with more rows gets a call of its own."""

        def usual_steps(epoch: int, first: int) -> int:
            rows = (self.rows_of(epoch, [first + step]) for step in range(steps_per_call))
            return next((n for n, own in enumerate(rows) if own > self.shape.rows), steps_per_call)

        def make(epoch: int, first: int) -> Batch:
            if usual := usual_steps(epoch, first):
                return self.steps(epoch, [first + n % usual for n in range(steps_per_call)])
            return self.steps(epoch, [first])

        def call_steps(epoch: int, first: int) -> int:
            return max(usual_steps(epoch, first), 1)

        return BatchSource(make, self.steps_per_epoch, steps_per_call, call_steps)

    def rows_of(self, epoch: int, steps: Sequence[int]) -> int:
        """The rows that hold these steps: the usual number, or one of a few larger ones."""
        most = max(len(packed) for own in self._packed_steps(epoch, steps) for packed in own)
        if most <= self.shape.rows:
            return self.shape.rows
        return self._roomy_rows * math.ceil(most / self._roomy_rows)

    def steps(self, epoch: int, steps: Sequence[int]) -> Batch:
        """`[member, step, row, ...]`."""
        windows = self.answers.windows
        shape = replace(self.shape, rows=self.rows_of(epoch, steps))
        shape = shape.with_rows_in_multiples(self.row_multiple)
        each = [
            [lay_out(packed, windows, shape) for packed in own]
            for own in self._packed_steps(epoch, steps)
        ]
        places = Places(*(np.array([[one[n] for one in own] for own in each]) for n in range(4)))

        slots = places.windows.reshape(*places.windows.shape[:2], -1)
        answers = windows.owners[slots]
        later = np.where(slots >= 0, slots - windows.firsts[answers], 0)
        starts = (slots >= 0) & (later == 0)
        # A text's windows start consecutive rows, so its first lies `later` rows above.
        first_slot = np.arange(slots.shape[-1]) - later * shape.slots
        owners = np.take_along_axis(starts.cumsum(-1) - 1, first_slot, -1)
        real = starts.sum(-1, keepdims=True)
        numbers = np.arange(slots.shape[-1])
        if self._dealer is not None:
            numbers = np.arange(min(self._dealer.batch_size, len(self.answers)))
        start_slots = np.take_along_axis(np.argsort(~starts, -1, kind="stable"), numbers % real, -1)
        chosen = np.take_along_axis(answers, start_slots, -1)

        read = np.minimum(windows.answer_lengths[answers], self._most_windows * self.answers.window)
        return self.answers.batch(places).replace(
            shares=np.float32(windows.lengths[slots] / read * (slots >= 0)).reshape(
                places.windows.shape
            ),
            owners=owners.astype(np.int32).reshape(places.windows.shape),
            real=numbers < real,
            lengths=self.answers.lengths_in_windows[chosen],
            targets=jax.tree.map(lambda leaf: leaf[chosen], self.targets),
        )

    def packed(self, member: int, epoch: int) -> list[Packed]:
        """The member's texts in a new order. Further orders follow, if the epoch has room."""
        if member not in self._latest or self._latest[member][0] != epoch:
            batches = self._endless(member, epoch)
            self._latest[member] = epoch, list(islice(batches, self.steps_per_epoch[member]))
        return self._latest[member][1]

    def warn_of_cut_texts(self) -> None:
        trained = self.answers.windows.counts[np.unique(np.concatenate(self.rows))]
        if too_long := int((trained > self._most_windows).sum()):
            logger.warning(
                "Training reads only the first %d tokens of %d texts. Prediction reads them whole.",
                self._most_windows * self.answers.window,
                too_long,
            )

    def _endless(self, member: int, epoch: int) -> Iterator[Packed]:
        own = np.asarray(self.rows[member])
        generators = (np.random.default_rng([*self._seeds[member], epoch, lap]) for lap in count(1))
        if self._dealer is None:
            items = (self._items[n] for generator in generators for n in generator.permutation(own))
            yield from fill_rows(items, self._lengths, self.shape)
            return
        for generator in generators:
            steps = self._dealer.deal(own, self._own_rows[member], generator)
            # The same order for all members, so that their larger steps come together.
            yield from (steps[n] for n in np.random.default_rng(epoch).permutation(len(steps)))

    def _packed_steps(self, epoch: int, steps: Sequence[int]) -> list[list[Packed]]:
        each = (self.packed(member, epoch) for member in range(len(self.rows)))
        return [[own[step % len(own)] for step in steps] for own in each]

    def _steps_to_read(self, rows: Any) -> int:
        if self._dealer is not None:
            return math.ceil(len(rows) / self._dealer.batch_size)
        return sum(1 for _ in fill_rows((self._items[n] for n in rows), self._lengths, self.shape))
