"""`jaxuq bench`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxuq.core.errors import InputError


def bench(
    members: Annotated[
        list[str] | None, Option(metavar="R,...", help="Default: 1,5 on a CPU, else 1,5,16,32.")
    ] = None,
    length: Annotated[
        list[str] | None, Option(metavar="L,...", help="Row lengths. Default: 128.")
    ] = None,
    precision: Annotated[
        list[str] | None, Option(metavar="float32,bfloat16", help="Default: both.")
    ] = None,
    layout: Annotated[
        list[str] | None,
        Option(metavar="vmap,map", help="All members at once, or in turn. Default: both."),
    ] = None,
    preset: Annotated[str, Option(metavar="paper|fast", help="Which layers train.")] = "paper",
    size: Annotated[
        str | None, Option(metavar="tiny|minilm|base", help="Default: minilm on a CPU, else base.")
    ] = None,
    batch_size: Annotated[int, Option(min=1, max=4096, help="Answers a member and step.")] = 16,
    lora_rank: Annotated[int, Option(min=0, max=256, help="Train LoRA members of this rank.")] = 0,
    profile: Annotated[Path | None, Option(metavar="DIR", help="Write a profiler trace.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure training speed on this device. Needs no network and no data."""
    from jaxuq.bench.report import as_text
    from jaxuq.bench.sweep import run_sweep

    results = run_sweep(
        members=_whole_numbers("members", members),
        lengths=_whole_numbers("length", length),
        precisions=_words(precision),
        layouts=_words(layout),
        preset=preset,
        size=size,
        batch_size=batch_size,
        lora_rank=lora_rank,
        profile=profile,
    )
    print(json.dumps(results, indent=2) if as_json else as_text(results))


def _words(options: list[str] | None) -> list[str]:
    """An option may repeat, or list its values with commas."""
    return [word.strip() for option in options or [] for word in option.split(",")]


def _whole_numbers(name: str, options: list[str] | None) -> list[int]:
    try:
        return list(map(int, _words(options)))
    except ValueError:
        raise InputError(f"--{name} takes whole numbers, such as 1,5.") from None
