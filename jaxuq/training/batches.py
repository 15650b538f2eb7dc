"""Each scoring member's batches: a pure function of seed, member and epoch."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from jaxuq.data.packing import Geometry, Packed, lay_out, pack
from jaxuq.training.objective import Targets
from jaxuq.training.reader import Encoded


class MemberBatches:
    """Every member has its own share of `rows`, its own order, and the same number of steps."""

    def __init__(
        self,
        encoded: Encoded,
        targets: Targets,
        rows: np.ndarray,
        geometry: Geometry,
        *,
        share: float,
        seed: int,
    ) -> None:
        self.encoded, self.targets, self.rows = encoded, targets, rows
        self.geometry, self.share, self.seed = geometry, share, seed
        whole = sum(1 for _ in pack(map(self._item, rows), encoded.lengths, geometry))
        self.steps_per_epoch = math.ceil(share * whole)
        self._latest: dict[int, tuple[int, list[Packed]]] = {}

    def subset(self, member: int) -> np.ndarray:
        order = np.random.default_rng([self.seed, member]).permutation(self.rows)
        return order[: math.ceil(self.share * len(order))]

    def epoch(self, member: int, epoch: int) -> list[Packed]:
        """The member's answers in a new order. A second order fills what is left of the end."""
        if self._latest.get(member, (None,))[0] != epoch:
            subset = self.subset(member)

            def stream() -> Iterator[range]:
                for lap in count(1):
                    order = np.random.default_rng([self.seed, member, epoch, lap]).permutation(
                        subset
                    )
                    yield from map(self._item, order)

            batches = pack(stream(), self.encoded.lengths, self.geometry)
            self._latest[member] = epoch, list(islice(batches, self.steps_per_epoch))
        return self._latest[member][1]

    def arrays(
        self,
        members: int,
        epoch: int,
        steps: range,
        word_rows: np.ndarray | None,
        row_multiple: int = 1,
    ) -> dict[str, np.ndarray]:
        """`[member, step, row, ...]`. Empty rows make up a multiple of `row_multiple`."""
        geometry = replace(
            self.geometry, rows=-(-self.geometry.rows // row_multiple) * row_multiple
        )
        windows, targets = self.encoded.windows, self.targets
        each = [
            lay_out(self.epoch(member, epoch)[step % self.steps_per_epoch], windows, geometry)
            for member in range(members)
            for step in steps
        ]
        laid = {
            name: np.stack([one[name] for one in each]).reshape(
                members, len(steps), geometry.rows, -1
            )
            for name in each[0]
        }
        slots, real = laid["windows"], laid["windows"] >= 0
        answers = self.encoded.owners[slots]
        later = np.where(real, slots - windows.firsts[answers], 0)
        # An answer's windows start consecutive rows, and its first slot gathers them all.
        owner = np.arange(slots[0, 0].size).reshape(slots.shape[2:]) - later * geometry.slots
        read = np.minimum(
            self.encoded.answer_lengths[answers], self.geometry.rows * geometry.length
        )
        lengths = windows.starts[slots + 1] - windows.starts[slots]
        scored = (real & (later == 0))[..., None]
        return self.encoded.inputs(laid, word_rows) | {
            "owner": owner.astype(np.int32),
            "share": np.where(real, lengths / read, 0).astype(np.float32),
            "unit": np.where(scored, targets.unit[answers], np.nan).astype(np.float32),
            "classes": targets.classes[answers].astype(np.int32),
            "allowed": targets.allowed[targets.question[answers]],
        }

    def too_long(self) -> int:
        """How many answers have more windows than a batch has rows."""
        return int((np.diff(self.encoded.windows.firsts)[self.rows] > self.geometry.rows).sum())

    def _item(self, answer: int) -> range:
        return range(*self.encoded.windows.firsts[answer : answer + 2])[: self.geometry.rows]
