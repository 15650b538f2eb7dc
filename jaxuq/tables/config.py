"""Settings in a YAML file."""

import re
from pathlib import Path
from typing import Any

import yaml

from jaxuq.core import InputError

MAX_CONFIG_BYTES = 256 * 1024
MAX_CONFIG_VALUES = 100_000
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def read_config(path: str | Path) -> dict[str, Any]:
    """The mapping in a YAML file. Nothing in it is run."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit for a config, {MAX_CONFIG_BYTES // 1024} KiB.")
    try:
        _check_nodes(yaml.compose(content, _Loader), path)
        config = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"Line {line} of {path} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not YAML text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply for a config.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} should hold settings as lines of the form 'name: value'.")
    return config


class _Loader(yaml.SafeLoader):
    """Reads values as YAML 1.2 does: 3e-4 is a number, and the scale 1:6:1 is not 3961."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if ":" in value or tag.endswith("timestamp"):
            return "tag:yaml.org,2002:str"
        return "tag:yaml.org,2002:float" if _EXPONENT.fullmatch(value) else tag


def _check_nodes(root: yaml.Node | None, path: str | Path) -> None:
    """Count values with aliases expanded, since a few lines of them can stand for billions."""
    waiting, count = [root], 0
    while waiting:
        node, before = waiting.pop(), len(waiting)
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                name = key.value if isinstance(key, yaml.ScalarNode) else id(key)
                if name in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"Line {line} of {path} sets {name!r} a second time.")
                seen.add(name)
                waiting += [key, value]
        count += len(waiting) - before
        if count > MAX_CONFIG_VALUES:
            raise InputError(
                f"{path} is over the limit for a config, {MAX_CONFIG_VALUES:,} values."
            )
