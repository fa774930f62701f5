"""Finds the config.json that `hf_config=` means: a file, a model's folder, or a name on the hub."""

import os
import re
from pathlib import Path

from sweeper.errors import ConfigError, brief
from sweeper.targets import user_path

_FILES = ("config.json", "transformer/config.json")  # the second is a diffusers pipeline's
_HUB_NAME = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_FILE_ENDINGS = (".json", ".yaml", ".yml", ".txt")


def find_config(source: str) -> tuple[str, Path]:
    """The model's name, which is never a path, and its file."""
    path = user_path(source)
    try:
        if path.is_dir():
            file = next((path / name for name in _FILES if (path / name).exists()), None)
            if file is None:
                raise ConfigError(f"hf_config: the folder {source} has no config.json")
            return _name(file), file
        if path.exists():
            return _name(path), path
        is_path = source.lower().endswith(_FILE_ENDINGS) or Path(source.split("/")[0]).exists()
    except OSError as error:
        raise ConfigError(f"hf_config: cannot read {brief(source)}: {error.strerror}") from error
    if is_path or not _HUB_NAME.fullmatch(source):
        raise ConfigError(f"hf_config: no such file or folder: {source}")
    return source, _download(source)


def _name(file: Path) -> str:
    if file.name.lower() != "config.json":
        return file.stem
    folder = Path(os.path.normpath(file.absolute())).parent  # links stay: the hub's lead to hashes
    if folder.name == "transformer":
        folder = folder.parent
    cached = folder.parent.parent.name
    if folder.parent.name == "snapshots" and cached.startswith("models--"):
        return cached.removeprefix("models--").replace("--", "/")
    return folder.name or file.stem


def _download(name: str) -> Path:
    refusal = f"hf_config: {name} is no file or folder here"
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
    except ImportError as error:
        raise ConfigError(f"{refusal}. For a hub name: pip install huggingface_hub") from error
    for file in _FILES:
        try:
            return Path(hf_hub_download(name, file))
        except LocalEntryNotFoundError as error:
            advice = "give the path of its config.json"
            raise ConfigError(f"{refusal}, and the hub cannot be reached: {advice}") from error
        except EntryNotFoundError:
            continue
        except Exception as error:  # of whichever HTTP client this version of the library uses
            status = getattr(getattr(error, "response", None), "status_code", None)
            answer = f"HTTP {status}" if status else type(error).__name__
            advice = "Check the name; for a gated or private model, set HF_TOKEN."
            raise ConfigError(f"{refusal}, and the hub said {answer}.\n{advice}") from error
    raise ConfigError(f"hf_config: {name} has no config.json on the hub")
