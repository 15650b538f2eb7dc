"""Peak memory of training without checkpoints, with one at every call, and on resuming.

python experiments/checkpoint_memory.py --out experiments/results/checkpoint-memory.json

Five members of MiniLM-L6's size train all their layers for a few steps. Each run is a process of
its own, and all find their programs compiled, so that the compiler's memory hides nothing.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def run(name, folder):
    from jaxuq import text
    from jaxuq.bench import workload
    from jaxuq.core import TrainingStopped
    from jaxuq.training import Checkpoint

    def stop_half_way(progress):
        if name == "stopped" and progress.step >= 1:
            signal.raise_signal(signal.SIGTERM)

    backbone = workload.random_backbone("minilm", "paper")
    texts = workload.as_texts(workload.random_answers(8, 64).answers)
    checkpoint = Checkpoint(Path(folder, "run"), "memory", seconds=0)
    with suppress(TrainingStopped):
        text.fit(
            *(backbone, workload.make_head, workload.loss, texts, workload.random_scores(8)),
            batch_size=4,
            epochs=5,
            validation_rows=[range(4)] * 5,
            checkpoint=checkpoint if name in ("stopped", "resumed") else None,
            callback=stop_half_way,
            options=text.Options(steps_per_epoch=1),
        )
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        sys.exit(run(*options.run))
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/programs"}
        for name in ("compiling", "plain", "stopped", "resumed"):
            command = [sys.executable, __file__, "--run", name, folder]
            peaks[name] = int(subprocess.check_output(command, env=environment))
            print(name, peaks[name], "MiB", flush=True)
    if options.out:
        options.out.write_text(json.dumps({"peak_mebibytes": peaks}, indent=2) + "\n")
