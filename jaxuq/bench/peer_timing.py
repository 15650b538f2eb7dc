"""Timing PyTorch on the benchmark's answers. This runs in a process of its own."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from jaxuq.bench.child import ChildFailed, seconds_until
from jaxuq.bench.meters import (
    MOST_MEMBERS_TO_SAVE,
    Timing,
    seconds_a_call,
    speed_figures,
    waiting_time,
)
from jaxuq.bench.peer import PeerCase
from jaxuq.bench.results import Record, describe_failure
from jaxuq.bench.torch_peer import Ensemble, group_rows, in_precision, make_step, padded
from jaxuq.bench.workload import (
    BATCHES_IN_A_DATA_SET,
    SHORT_ANSWER,
    SIZES,
    random_answers,
    random_file,
    sorted_batch_size,
    token_counts,
    word_tokenizer,
)
from jaxuq.scoring.presets import trained_layers
from jaxuq.scoring.settings import Settings


def time_peers(cases: list[Record], repeats: int, seconds: float) -> Record:
    results = []
    for case in cases:
        timer = _time_training if case["task"] == "train" else _time_prediction
        try:
            results.append(case | timer(PeerCase(**case), Timing(repeats, seconds)))
        # torch.compile refuses older GPUs with a RuntimeError, too.
        except (RuntimeError, MemoryError, ChildFailed) as error:
            results.append(case | describe_failure(error))
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    return {"versions": versions, "results": results}


def _time_training(case: PeerCase, timing: Timing) -> Record:
    """On batches from evenly over a whole data set, of the windows that jaxuq reads."""
    count = case.batch_size * BATCHES_IN_A_DATA_SET
    windows = random_answers(count, case.length).windows(case.length)
    answers = np.split(windows.tokens, windows.starts[1:-1])
    ensemble, stride = _random_ensemble(case), 12 if case.device == "cpu" else 3
    groups = group_rows(answers, np.arange(count), case.batch_size, by_length=ensemble.tuned)
    groups = groups[stride // 2 :: stride]
    step = make_step(ensemble.members[0].train(), case.precision, 10**6, 1e-5)

    def read(rows: np.ndarray) -> tuple[Any, Any]:
        tokens, mask = padded(answers, rows, case.device)
        with in_precision(case.device, case.precision):
            return ensemble.below_members(tokens, mask), mask

    # Like jaxuq, a tuned loop keeps the frozen layers' output for all members and epochs.
    kept = list(map(read, groups)) if ensemble.tuned else None

    def one_pass() -> None:
        for inputs, mask in kept or map(read, groups):
            step(inputs, mask, torch.rand(len(mask), device=case.device))
        if case.device == "cuda":
            torch.cuda.synchronize()

    return _speed(one_pass, sum(len(answers[row]) for rows in groups for row in rows), timing)


def _time_prediction(case: PeerCase, timing: Timing) -> Record:
    on_host = case.device == "cpu"
    texts = random_file(case.answers or 1, case.length, on_host=on_host)
    # Rounding the weights once is faster than autocast, which rounds them at every call.
    ensemble = _random_ensemble(case).to(getattr(torch, case.precision))
    batch_size = sorted_batch_size(on_host) if ensemble.tuned else case.batch_size
    tokens = case.members * int(token_counts(texts).sum())
    figures = _speed(partial(ensemble.predict, texts, batch_size), tokens, timing)
    figures["one_answer_seconds"] = waiting_time(partial(ensemble.predict, [SHORT_ANSWER]), timing)
    if case.kind == "best" and case.members <= MOST_MEMBERS_TO_SAVE:
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder, "ensemble.pt"))
            torch.save(ensemble, file)
            function = "jaxuq.bench.torch_peer:first_score"
            figures["first_score_seconds"] = seconds_until(function, file, SHORT_ANSWER)
    return figures


def _speed(one_pass: Callable[[], Any], tokens: int, timing: Timing) -> Record:
    first = seconds_a_call(one_pass, 0)  # it meets every shape
    seconds = [seconds_a_call(one_pass, timing.seconds) for _ in range(timing.repeats)]
    return speed_figures([tokens / each for each in seconds]) | {"compile_seconds": first}


def _random_ensemble(case: PeerCase) -> Ensemble:
    shape = SIZES[case.size]
    config = transformers.BertConfig(
        vocab_size=shape.vocabulary,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.inner_width,
        attn_implementation="sdpa",
    )
    ensemble = Ensemble(
        transformers.BertModel(config, add_pooling_layer=False),
        word_tokenizer().backend,
        case.members,
        tuned=case.kind != "usual",
        trained_layers=trained_layers(case.preset, shape, Settings()),
        lora_rank=case.lora_rank,
    )
    if case.kind == "compiled":
        torch.compiler.reset()  # it gives up on a function that it has compiled too often
        for part in filter(None, (ensemble.frozen, *ensemble.members)):
            part.compile(dynamic=True)
    return ensemble.to(case.device).eval()
