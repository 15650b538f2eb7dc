"""How memory and time grow with the number of rows, and what a repeated command saves.

    python experiments/scaling.py

A tiny random encoder keeps the run short, and makes the costs around the encoder stand out.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.tiny import WORDS, write_encoder


def write_answers(path, rows):
    generator = np.random.default_rng(rows)
    with path.open("w") as file:
        file.write("id,answer,score\n")
        for row, words in enumerate(generator.integers(len(WORDS), size=(rows, 10)).tolist()):
            file.write(f"{row},{' '.join(WORDS[word] for word in words)},{words[0] % 4}\n")
    return path


def jaxuq(work, *arguments):
    """The seconds and the peak resident memory of one command."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(work / "cache")}
    started = time.perf_counter()
    command = [sys.executable, "-m", "jaxuq", *map(str, arguments)]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return {"seconds": round(time.perf_counter() - started, 2), "peak_mib": usage.ru_maxrss // 1024}


def main():
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        model, encoder = work / "model", write_encoder(work / "encoder")
        results["help"] = {"seconds": min(jaxuq(work, "--help")["seconds"] for _ in range(5))}
        fit = [
            "--text",
            "answer",
            "--target",
            "score",
            "--encoder",
            encoder,
            "--epochs",
            1,
            "--overwrite",
        ]
        for label, rows in (
            ("cold cache", 1000),
            ("", 1000),
            ("", 10_000),
            ("", 20_000),
            ("", 40_000),
        ):
            table = write_answers(work / "train.csv", rows)
            results[f"train {rows} {label}".strip()] = jaxuq(
                work, "train", table, "--out", model, *fit
            )
        for rows in (100_000, 1_000_000):
            table = write_answers(work / "new.csv", rows)
            results[f"predict {rows}"] = jaxuq(
                work, "predict", model, table, "--out", work / f"{rows}.csv"
            )
    text = json.dumps(results, indent=2) + "\n"
    (Path(__file__).parent / "results" / "scaling.json").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
