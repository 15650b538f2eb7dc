"""Finding a checkpoint's files, in a folder or on the Hugging Face hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors

from jaxuq.core.errors import InputError

_TOKENIZER_FILES = ["tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "s*piece*.model"]


@dataclass(frozen=True)
class Source:
    """A checkpoint. `revision` is the hub's commit, and None for a folder."""

    name: str
    folder: Path
    revision: str | None

    def config(self) -> dict[str, Any]:
        try:
            return json.loads((self.folder / "config.json").read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"The encoder {self.name} has no readable config.json: {error}"
            ) from None

    def fetch(self, *patterns: str) -> None:
        """Make sure that the files which match are in `folder`, if the hub has them."""
        if self.revision is not None:
            _download(self.name, list(patterns), self.revision)


def locate(name: str) -> Source:
    """A folder as it is; a hub name from the local cache, or else downloaded."""
    if Path(name).expanduser().is_dir():
        return Source(name, Path(name).expanduser(), None)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise InputError(f"The encoder {name!r} is neither a folder nor a Hugging Face name.")
    cached = [
        hub.try_to_load_from_cache(name, file) for file in ("config.json", "tokenizer_config.json")
    ]
    if all(isinstance(path, str) for path in cached):
        folder = Path(str(cached[0])).parent
    else:
        folder = _download(name, ["config.json", *_TOKENIZER_FILES], None)
    return Source(name, folder, folder.name)


def _download(name: str, patterns: list[str], revision: str | None) -> Path:
    try:
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.GatedRepoError:
        problem = "is gated. Accept its terms on huggingface.co, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = (
            "is neither a folder nor a model on huggingface.co. Check the spelling, and run "
            "`hf auth login` if it is private"
        )
    except (OSError, errors.HfHubHTTPError):
        problem = (
            "is not a folder, and could not be downloaded from huggingface.co. Check its spelling "
            "and the network, or download it elsewhere and give its folder as --encoder"
        )
    raise InputError(f"The encoder {name!r} {problem}.")
