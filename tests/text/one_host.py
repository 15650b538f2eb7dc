"""What each of test_devices.py's two hosts runs: ENCODER RESULT DISK...."""

import sys
from pathlib import Path

import numpy as np

from jaxuq.cli.train import join_processes

if __name__ == "__main__":
    is_first = join_processes()
    from tests.text.spread_run import fit, outputs_of, stop_in_the_second_epoch

    encoder, result, *disks = map(Path, sys.argv[1:])
    outputs = []
    for disk in disks:
        run = {"members": 3, "checkpoint": disk / "run"}
        stop_in_the_second_epoch(encoder, signalled=not is_first, **run)
        outputs.append(outputs_of(fit(encoder, **run)))
    np.save(result, outputs)
