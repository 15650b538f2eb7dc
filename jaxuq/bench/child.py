"""Calling a function in a new process."""

import json
import os
import pkgutil
import subprocess
import sys
import time
from typing import Any


class ChildFailed(Exception):
    """The process ended without a result."""


def call_in_child(function: str, *arguments: Any, **variables: str) -> Any:
    """`function` is `module:name`. Its arguments and its result pass as JSON.

    `variables` are added to the process's environment.
    """
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, function, json.dumps(arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[-1]
        raise ChildFailed(f"Its process ended with status {done.returncode}. {last_words}".strip())
    return json.loads(done.stdout.splitlines()[-1])


def seconds_until(function: str, *arguments: Any, **variables: str) -> float:
    """From starting a process to the `time.time()` that `function` returns there."""
    started = time.time()
    return call_in_child(function, *arguments, **variables) - started


if __name__ == "__main__":
    result = pkgutil.resolve_name(sys.argv[1])(*json.loads(sys.argv[2]))
    print("\n" + json.dumps(result))
