"""Timing `text.apply`, from texts to every member's outputs on the host."""

import logging
import tempfile
from functools import lru_cache, partial
from pathlib import Path

import jax
import numpy as np
import psutil

from jaxuq import text
from jaxuq.bench.cases import Case
from jaxuq.bench.child import ChildFailed, seconds_until
from jaxuq.bench.machine import chips, matmul_rate, memory_rate
from jaxuq.bench.meters import (
    MOST_MEMBERS_TO_SAVE,
    Timing,
    compiling_anew,
    peak_memory,
    seconds_a_call,
    speed_figures,
    waiting_time,
)
from jaxuq.bench.results import Record
from jaxuq.bench.work import prediction_bytes, prediction_flops
from jaxuq.bench.workload import (
    SHORT_ANSWER,
    as_texts,
    loss,
    make_head,
    random_answers,
    random_backbone,
    random_file,
    random_scores,
    token_counts,
)
from jaxuq.core import this_device

logger = logging.getLogger(__name__)


def time_prediction(case: Case, timing: Timing) -> Record:
    """A step is `batch_size` answers through all members, as in training."""
    backbone = random_backbone(case.size, case.preset, case.lora_rank)
    texts = random_file(case.answers or 1, case.length, on_host=this_device().is_host)
    ensemble = _copies(_one_member(backbone, case.length), case.members)
    ensemble = ensemble.on(jax.local_devices()[: case.devices])
    predict = partial(text.apply, ensemble, precision=case.precision)
    with peak_memory() as memory:
        with compiling_anew() as compiled:
            until_first_file = seconds_a_call(partial(predict, texts), 0)
        with timing.traced():
            seconds = [
                seconds_a_call(partial(predict, texts), timing.seconds)
                for _ in range(timing.repeats)
            ]

    lengths, layout = token_counts(texts), ensemble.placed.layout
    tokens = int(lengths.sum())
    speed = speed_figures([case.members * tokens / each for each in seconds])
    files_per_second = speed["tokens_per_second"] / (case.members * tokens)
    files_per_chip = files_per_second / chips(case.devices)
    flops = prediction_flops(backbone, lengths, case.members)
    moved = prediction_bytes(backbone, tokens, case.members)
    figures = {
        **speed,
        "answers": len(texts),
        "answers_per_second": len(texts) * files_per_second,
        "steps_per_second": len(texts) * files_per_second / case.batch_size,
        "one_answer_seconds": waiting_time(partial(predict, [SHORT_ANSWER]), timing),
        "compile_seconds": until_first_file,
        **compiled,
        **memory,
        "matmul_share": flops * files_per_chip / matmul_rate(case.precision),
        "bandwidth_share": moved * files_per_chip / memory_rate(),
        "devices_used": layout.member_shards * layout.row_shards,
    }
    if timing.first_score and case.devices == 1 and case.members <= MOST_MEMBERS_TO_SAVE:
        figures |= _time_first_score(ensemble, case.precision)
    return figures


@lru_cache(maxsize=1)
def _one_member(backbone: text.Backbone, length: int) -> text.TextEnsemble:
    """After one step. It takes as long to read as a trained one."""
    texts = as_texts(random_answers(32, length).answers)
    # One row a batch keeps the step, and the frozen layers before it, short.
    answers = text.encode(backbone, texts, window=length, batch_size=1)
    options = text.Options(steps_per_epoch=1, fill_batches=True, devices=jax.local_devices()[:1])
    scores = random_scores(len(texts))
    return text.fit(
        backbone, make_head, loss, answers, scores, members=1, epochs=1, options=options
    )


def _copies(member: text.TextEnsemble, count: int) -> text.TextEnsemble:
    # A host that runs out of memory is killed, with no error to catch.
    needed = count * sum(array.nbytes for array in member.arrays().values())
    copies = 2 if this_device().is_host else 1  # the device's own lie on the host too
    if copies * needed > psutil.virtual_memory().available:
        raise MemoryError(f"The members need {copies * needed / 2**30:.1f} GiB on the host.")
    return member.take(np.zeros(count, int))


def _time_first_score(ensemble: text.TextEnsemble, precision: str) -> Record:
    """Twice, so that the second process finds the programs that the first compiled."""
    with tempfile.TemporaryDirectory() as folder:
        model, cache = (str(Path(folder, name)) for name in ("model", "cache"))
        text.save(ensemble, model)
        start = partial(seconds_until, "jaxuq.bench.first_score:first_score", model, precision)
        try:
            cold, cached = (start(JAX_COMPILATION_CACHE_DIR=cache) for _ in range(2))
        except ChildFailed as error:  # a GPU may lack the memory for a second process
            logger.warning("The first score was not timed. %s", error)
            return {}
    return {"first_score_seconds": cached, "first_score_cold_seconds": cold}
