"""Finding a checkpoint's files, in a folder or on the Hugging Face hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import huggingface_hub as hub
from huggingface_hub import errors

from jaxuq.core.errors import InputError

_SMALL_FILES = ["tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "s*piece*.model"]
_SMALL_FILES += ["sentence_*_config.json", "adapter_config.json"]
# The forms that a vocabulary takes. A tokenizer needs every file of one of them.
_VOCABULARIES = [["tokenizer.json"], ["vocab.txt"], ["vocab.json", "merges.txt"], ["*.model"]]


@dataclass(frozen=True)
class Source:
    """A checkpoint. `revision` is the hub's commit, and None for a folder."""

    name: str
    folder: Path
    revision: str | None

    def settings(self, pattern: str) -> dict[str, Any]:
        """Those of the JSON file that matches; none if there is no such file."""
        try:
            files = sorted(self.folder.glob(pattern))
            return dict(json.loads(files[0].read_bytes())) if files else {}
        except (OSError, ValueError, TypeError) as error:
            self.refuse(f"has no readable {pattern}: {error}")

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"The encoder {self.name} {problem}.") from None

    def fetch(self, *files: str) -> str | None:
        """The first of these that `folder` has. If it has none, the hub is asked for them."""
        if self.revision is not None and not any((self.folder / file).exists() for file in files):
            _download(self.name, list(files), self.revision)
        return next((file for file in files if (self.folder / file).exists()), None)


def locate(name: str) -> Source:
    """A folder as it is; a hub name from the local cache, or else downloaded."""
    if Path(name).expanduser().is_dir():
        return Source(name, Path(name).expanduser(), None)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"The encoder {name!r} is neither a folder nor a Hugging Face name.")
    cached = hub.try_to_load_from_cache(name, "config.json")
    if not (isinstance(cached, str) and _has_tokenizer(folder := Path(cached).parent)):
        folder = _download(name, _SMALL_FILES, None)
        # Last, so that a download which is cut short does not pass for a whole one.
        _download(name, ["config.json"], folder.name)
    return Source(name, folder, folder.name)


def _has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer_config.json").exists() and any(
        all(any(folder.glob(pattern)) for pattern in patterns) for patterns in _VOCABULARIES
    )


def _download(name: str, patterns: list[str], revision: str | None) -> Path:
    try:
        folder = Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            # Without a network it hands back what is cached, without a word. This call fails then.
            hub.list_repo_files(name, revision=revision)
        return folder
    except errors.GatedRepoError:
        problem = "is gated. Accept its terms on huggingface.co, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = (
            "is neither a folder nor a model on huggingface.co. Check the spelling, and run "
            "`hf auth login` if it is private"
        )
    # Proxy errors and timeouts come from the hub's HTTP client, which differs by version.
    except Exception as error:
        cause = error.__cause__ or error
        problem = (
            f"is not a folder, and could not be downloaded from huggingface.co ({cause!r}). Check "
            "its spelling, the network and any proxy (HTTPS_PROXY), then try again: finished "
            "files are kept. Or download it elsewhere and give its folder in place of the name"
        )
    raise InputError(f"The encoder {name!r} {problem}.")
