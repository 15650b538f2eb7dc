"""The benchmark's results for a person."""

from typing import Any


def as_text(sweep: dict[str, Any]) -> str:
    device, first = sweep["device"], sweep["results"][0]
    rates = ", ".join(f"{name} {rate / 1e9:,.0f}" for name, rate in device["matmul_flops"].items())
    lines = [
        f"{device['count']} × {device['kind']} ({device['host']}), jax {sweep['versions']['jax']}",
        f"Matrix products, GFLOP/s: {rates}",
        f"Encoder {first['size']}, preset {first['preset']}, {first['batch_size']} answers a step",
        "",
        "members  length  precision  layout   tokens/s  compile s  peak GiB  of matmul rate",
    ]
    for case in sweep["results"]:
        figures = case.get("skipped") or (
            f"{case['tokens_per_second']:9,.0f}  {case['compile_seconds']:9.1f}  "
            f"{case['peak_memory_bytes'] / 2**30:8.2f}  {case['matmul_share']:14.0%}"
        )
        lines.append(
            "{members:7}  {length:6}  {precision:>9}  {layout:>6}  ".format(**case) + figures
        )
    return "\n".join(lines)
