"""One small run, which the tests repeat on other devices and hosts."""

import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from jaxuq import text
from jaxuq.core.errors import TrainingStopped
from tests.text.small import EXACT, loss, make_head, uneven_answers

TEXTS, TARGETS = uneven_answers(60)


def fit(encoder, members=5, devices=None, checkpoint=None, precision="float32", **design):
    rows = np.arange(60) % members != np.arange(members)[:, None]
    return text.fit(
        text.load_backbone(encoder, **design),
        make_head,
        loss,
        TEXTS,
        TARGETS,
        members=members,
        epochs=3,
        learning_rate=np.linspace(1e-4, 2e-4, members),  # so low that the last epoch is the best
        head_learning_rate=np.linspace(1e-4, 2e-4, members),
        rows=rows,
        validation_rows=~rows,
        checkpoint=checkpoint,
        batch_size=8,
        options=replace(EXACT, devices=devices, precision=precision),
    )


def stop_in_the_second_epoch(encoder, signalled=True, **arguments):
    steps = text.MemberBatches.steps

    def steps_then_signal(batches, epoch, numbers):
        if epoch == 1 and signalled:
            signal.raise_signal(signal.SIGTERM)
        return steps(batches, epoch, numbers)

    patch = mock.patch.object(text.MemberBatches, "steps", steps_then_signal)
    with patch, pytest.raises(TrainingStopped):
        fit(encoder, **arguments)


def outputs_of(ensemble):
    return text.apply(ensemble, uneven_answers(20, seed=1)[0])
