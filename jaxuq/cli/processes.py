"""Joining the other processes of a run on several hosts."""

import os

from jaxuq.core import InputError


def join_processes() -> bool:
    """Start `jax.distributed` if JAXUQ_DISTRIBUTED asks for it. True in the process that saves.

    Its value is `auto`, for JAX's own detection on a TPU slice or under Slurm, or
    `HOST:PORT,PROCESSES,INDEX`. Nothing is detected unasked, because detection uses the network.
    """
    setting = os.environ.get("JAXUQ_DISTRIBUTED")
    if not setting:
        return True
    import jax

    if setting == "auto":
        jax.distributed.initialize()
        return jax.process_index() == 0
    try:
        address, *numbers = setting.split(",")
        processes, index = map(int, numbers)
    except ValueError:
        raise InputError("JAXUQ_DISTRIBUTED must be auto or HOST:PORT,PROCESSES,INDEX.") from None
    jax.distributed.initialize(
        address,
        processes,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    return index == 0
