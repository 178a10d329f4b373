"""The source of a model's files, pinned to a revision so that different weights have different keys."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from model_arms.errors import ModelError, get_first_line
from model_arms.store import Store

REGISTERED_REVISIONS = {"Qwen/Qwen3.5-4B": "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a"}
_MODEL_SUFFIXES = {".safetensors", ".bin", ".pt", ".json", ".jinja", ".model", ".tiktoken", ".txt", ".py"}


@dataclass(frozen=True)
class ModelSource:
    location: str
    """A Hub name or a directory."""
    commit: str | None
    """None for a directory."""
    name: str
    """The name for reports. For a directory, it omits the parent path."""
    revision: str
    """The commit, or a fingerprint of the directory's files."""

    def fetch_file(self, file_name: str) -> Path | None:
        """Return the path of a file, downloading it if necessary, or None if it does not exist."""
        if self.commit is None:
            path = Path(self.location, file_name)
        elif try_to_load_from_cache(self.location, file_name, revision=self.commit) is _CACHED_NO_EXIST:
            return None
        else:
            try:
                path = Path(hf_hub_download(self.location, file_name, revision=self.commit))
            except EntryNotFoundError:
                return None
            except (OSError, ValueError) as error:
                raise ModelError(
                    f"Cannot fetch {file_name} of {self.name}; expected it on the Hub or in the local cache: "
                    f"{get_first_line(error)}"
                ) from error
        return path if path.is_file() else None

    def read_json(self, file_name: str) -> dict[str, Any]:
        """Return the content of a JSON file, or an empty dictionary if it does not exist."""
        path = self.fetch_file(file_name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (OSError, ValueError, TypeError) as error:
            raise ModelError(
                f"Cannot read {file_name} of {self.name}; expected a JSON object: {get_first_line(error)}"
            ) from error

    def read_text_config(self) -> dict[str, Any]:
        """Return the config. For a multimodal model, `text_config` overrides the top-level values."""
        config = self.read_json("config.json")
        text_config = config.get("text_config") or {}
        return config | {name: value for name, value in text_config.items() if value is not None}


def resolve_model_source(text: str, store: Store) -> ModelSource:
    """Pin a directory, a Hub NAME or NAME@REVISION."""
    directory = Path(text).expanduser()
    if directory.is_dir():
        directory = directory.resolve()
        return ModelSource(str(directory), None, directory.name, _hash_directory(directory, store))
    name, _, revision = text.partition("@")
    try:
        commit = _resolve_commit(name, revision or REGISTERED_REVISIONS.get(name))
    except Exception as error:  # the Hub client raises its own errors and those of its HTTP library
        raise ModelError(
            f"{text} is not a directory, and could not be fetched from the Hugging Face Hub; expected a "
            f"directory, NAME or NAME@REVISION: {get_first_line(error)}"
        ) from error
    return ModelSource(name, commit, name, commit)


def create_load_error(description: str, error: Exception) -> ModelError:
    """The libraries report that a model needs remote code only in the text of their error."""
    if "trust_remote_code" in str(error):
        return ModelError(
            f"Cannot load {description} without running Python code that comes with it: "
            "read that code, then allow it with --trust-remote-code"
        )
    return ModelError(f"Cannot load {description}: {get_first_line(error)}")


def _resolve_commit(name: str, revision: str | None) -> str:
    """The cache keeps files under snapshots/COMMIT/, so this works offline too."""
    for file_name in ("tokenizer_config.json", "adapter_config.json"):
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(name, file_name, revision=revision)).parent.name
    return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


def _hash_directory(directory: Path, store: Store) -> str:
    files = sorted(path for path in directory.iterdir() if path.suffix in _MODEL_SUFFIXES and path.is_file())
    digests = json.dumps([(path.name, _hash_file(path, store)) for path in files])
    return "sha256:" + hashlib.sha256(digests.encode()).hexdigest()


def _hash_file(path: Path, store: Store) -> str:
    """Weights are large, so the digest is cached by the file's metadata."""
    status = path.stat()
    key = json.dumps([str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    if cached_digest := store.get("file digest", key):
        return cached_digest
    with path.open("rb") as file:
        return store.put("file digest", key, hashlib.file_digest(file, "sha256").hexdigest())
