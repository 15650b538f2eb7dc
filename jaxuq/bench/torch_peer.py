"""The same ensemble in PyTorch, timed on the same answers. This runs in a process of its own."""

import copy
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from jaxuq.bench.cases import PeerCase
from jaxuq.bench.child import ChildFailed, seconds_until
from jaxuq.bench.meters import (
    MOST_MEMBERS_TO_SAVE,
    Timing,
    repeated_speed,
    seconds_a_call,
    waiting_time,
)
from jaxuq.bench.results import Record, describe_failure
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


class Layers(torch.nn.Module):
    """Some layers of a transformers BERT, with its fused attention, and maybe its embeddings."""

    def __init__(self, embeddings: Any, layers: Sequence[Any]) -> None:
        super().__init__()
        self.embeddings, self.layers = embeddings, torch.nn.ModuleList(layers)

    def forward(self, inputs: Any, mask: Any) -> Any:
        hidden = inputs if self.embeddings is None else self.embeddings(input_ids=inputs)
        for layer in self.layers:
            hidden = layer(hidden, mask[:, None, None, :])
        return hidden


class Member(torch.nn.Module):
    """The layers that train, the mean over tokens, and a head for a score and its log variance."""

    def __init__(self, layers: Layers, width: int, lora_rank: int) -> None:
        super().__init__()
        self.layers, self.head = layers, torch.nn.Linear(width, 2)
        self.layers.requires_grad_(not lora_rank)
        for layer in layers.layers if lora_rank else ():
            attention = layer.attention.self
            attention.query = _WithLora(attention.query, lora_rank)
            attention.value = _WithLora(attention.value, lora_rank)

    def forward(self, inputs: Any, mask: Any) -> tuple[Any, Any]:
        hidden = self.layers(inputs, mask)
        pooled = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        logit, log_variance = self.head(pooled).float().unbind(-1)
        return logit.sigmoid(), log_variance


class _WithLora(torch.nn.Module):
    def __init__(self, dense: Any, rank: int) -> None:
        super().__init__()
        self.dense = dense
        self.down = torch.nn.Linear(dense.in_features, rank, bias=False)
        self.up = torch.nn.Linear(rank, dense.out_features, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, inputs: Any) -> Any:
        return self.dense(inputs) + self.up(self.down(inputs))


class Ensemble(torch.nn.Module):
    """Members that run one after another, above the frozen layers if there are any.

    Args:
        encoder: A BERT model of transformers.
        tokenizer: A `tokenizers.Tokenizer`.
        tuned: Sort answers by length, and run the frozen layers once for all members.
        trained_layers: How many of the top layers train; None for all, and the embeddings too.
        lora_rank: Above 0, those layers train only low-rank changes to queries and values.
    """

    def __init__(
        self,
        encoder: Any,
        tokenizer: Any,
        members: int,
        *,
        tuned: bool,
        trained_layers: int | None = None,
        lora_rank: int = 0,
    ) -> None:
        super().__init__()
        self.tokenizer, self.tuned = tokenizer, tuned
        layers = list(encoder.encoder.layer)
        if trained_layers is None:
            self.frozen, own = None, Layers(encoder.embeddings, layers)
        else:
            frozen = Layers(encoder.embeddings, layers[:-trained_layers])
            self.frozen, own = frozen.requires_grad_(False), Layers(None, layers[-trained_layers:])
        width = encoder.config.hidden_size
        self.members = torch.nn.ModuleList(
            Member(copy.deepcopy(own), width, lora_rank) for _ in range(members)
        )

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts))]

    def below_members(self, tokens: Any, mask: Any) -> Any:
        """What a member reads: the frozen layers' output, or else the tokens."""
        return tokens if self.frozen is None else self.frozen(tokens, mask)

    @torch.inference_mode()
    def predict(self, texts: Sequence[str], batch_size: int = 16) -> np.ndarray:
        """`[member, answer]`. Call `eval` first."""
        answers, device = self.ids(texts), next(self.parameters()).device
        groups = group_rows(answers, np.arange(len(answers)), batch_size, by_length=self.tuned)
        scores = []
        for rows in groups:
            tokens, mask = padded(answers, rows, device)
            shared = self.below_members(tokens, mask) if self.tuned else None
            means = [
                member(shared if self.tuned else self.below_members(tokens, mask), mask)[0]
                for member in self.members
            ]
            scores.append(torch.stack(means))
        # One copy to the host at the end, so that a GPU never waits for Python.
        return torch.cat(scores, 1).cpu().numpy()[:, np.concatenate(groups).argsort()]


def group_rows(
    answers: Sequence[Any], rows: np.ndarray, size: int, by_length: bool
) -> list[np.ndarray]:
    """The row numbers of each batch. Answers of like length need less padding."""
    if by_length:
        rows = np.array(sorted(rows, key=lambda row: len(answers[row])))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def padded(answers: Sequence[Any], rows: np.ndarray, device: Any) -> tuple[Any, Any]:
    """Token ids, padded to the longest, and which of them are real."""
    lengths = np.array([len(answers[row]) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = np.concatenate([answers[row] for row in rows])
    return tuple(torch.from_numpy(each).to(device, non_blocking=True) for each in (tokens, mask))


def in_precision(device: str, precision: str) -> Any:
    """A context in which products are in float32, bfloat16 or float16."""
    return torch.autocast(device, getattr(torch, precision), enabled=precision != "float32")


def make_step(
    member: Member, precision: str, steps: int, learning_rate: float
) -> Callable[[Any, Any, Any], None]:
    """`step(inputs, mask, scores)`: the Gaussian loss, and clipped, fused AdamW with warm-up."""
    from transformers import get_linear_schedule_with_warmup  # slow, and not needed to predict

    trained = [weight for weight in member.parameters() if weight.requires_grad]
    device = trained[0].device.type
    optimizer = torch.optim.AdamW(trained, learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    # Small gradients vanish in float16 unless the loss is scaled up.
    scaler = torch.amp.GradScaler(device, enabled=precision == "float16")

    def step(inputs: Any, mask: Any, scores: Any) -> None:
        with in_precision(device, precision):
            mean, log_variance = member(inputs, mask)
        loss = 0.5 * ((scores - mean) ** 2 * (-log_variance).exp() + log_variance)
        scaler.scale(loss.mean()).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        optimizer.zero_grad()

    return step


def first_score(file: str) -> float:
    """The time at which a new process knows the score. `file` is the benchmark's own pickle."""
    torch.load(file, mmap=True, weights_only=False).predict([SHORT_ANSWER])
    return time.time()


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
            figures["first_score_seconds"] = seconds_until(f"{__name__}:first_score", file)
    return figures


def _speed(one_pass: Callable[[], Any], tokens: int, timing: Timing) -> Record:
    first = seconds_a_call(one_pass, 0)  # it meets every shape
    return repeated_speed(one_pass, tokens, timing) | {"compile_seconds": first}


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
