"""Which PyTorch loops jaxuq is timed against. Importing this file does not import PyTorch."""

import importlib.util
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jaxuq.bench.cases import Case
from jaxuq.bench.child import ChildFailed, call_in_child
from jaxuq.bench.meters import Timing
from jaxuq.bench.results import WORKLOAD, describe_failure
from jaxuq.core import InputError, this_device

_TORCH_DEVICES = {"cpu": "cpu", "gpu": "cuda"}


@dataclass(frozen=True)
class PeerCase:
    """`kind` is `usual`, `best`, or `compiled`, which is `best` under `torch.compile`."""

    kind: str
    precision: str
    device: str
    task: str
    size: str
    preset: str
    length: int
    batch_size: int
    lora_rank: int
    members: int
    answers: int | None


def require_pytorch() -> None:
    """Refuse unless PyTorch can run on the very device that JAX uses."""
    device = this_device()
    if device.platform not in _TORCH_DEVICES:
        raise InputError(f"--peer needs a CPU or a GPU, and this is a {device.name}.")
    if importlib.util.find_spec("torch") is None:
        raise InputError('--peer needs PyTorch. In jaxuq\'s folder, run: pip install ".[peers]"')
    try:
        sees_device = device.is_host or call_in_child("torch.cuda:is_available")
    except ChildFailed as error:
        raise InputError(f"--peer needs PyTorch, which does not start. {error}") from None
    if not sees_device:
        raise InputError(f"--peer needs a PyTorch that can use the {device.name}. This one cannot.")


def list_peers(cases: Sequence[Case]) -> list[PeerCase]:
    device = this_device()
    # A GPU without bfloat16, such as a T4, has float16, and PyTorch's users train in that.
    without_bfloat16 = "float32" if device.is_host else "float16"
    fastest = "bfloat16" if device.fast_bfloat16 else without_bfloat16
    if device.is_host:  # there torch.compile needs a C++ compiler, and was measured to be slower
        kinds = {"usual": "float32", "best": fastest}
    else:
        kinds = {"usual": fastest, "best": fastest, "compiled": fastest}
    peers = [
        PeerCase(
            kind,
            precision,
            _TORCH_DEVICES[device.platform],
            **{name: getattr(case, name) for name in WORKLOAD},
            # Members train one after another, so any number has the speed of one.
            members=1 if case.task == "train" else case.members,
            answers=case.answers,
        )
        for case in cases
        for kind, precision in kinds.items()
    ]
    return list(dict.fromkeys(peers))


def run_peers(cases: Sequence[Case], timing: Timing) -> dict[str, Any]:
    """In another process, so that the two libraries share no CUDA library, thread or memory."""
    peers = [asdict(peer) for peer in list_peers(cases)]
    try:
        function = "jaxuq.bench.peer_timing:time_peers"
        return call_in_child(function, peers, timing.repeats, timing.seconds, JAX_PLATFORMS="cpu")
    except ChildFailed as error:
        return {"versions": {}, "results": [peer | describe_failure(error) for peer in peers]}
