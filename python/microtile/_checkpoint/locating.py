"""From what a user names to local files."""

import glob
import os
from fnmatch import fnmatchcase
from pathlib import Path

from .storage import SINGLE_FILE, indexed_shards, numbered_with

_READABLE = (".safetensors", ".gguf")
_PICKLED = (".bin", ".ckpt", ".pt", ".pth")
_WEIGHTS = (*_READABLE, *_PICKLED, ".h5", ".msgpack", ".npz", ".onnx", ".onnx_data", ".ot", ".tflite")
# The folders that tokenizers and sentence-transformers read. Others hold further exports of the weights.
SIDE_FOLDERS = ("additional_chat_templates", "[0-9]_*")
_REWRITTEN = ("config.json", "hf_quant_config.json", "*.index.json")


def locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    """A folder or a file that exists. A string that names none here is looked up on the hub."""
    path = Path(source).expanduser()
    if os.fspath(source) and path.exists():
        if revision is not None:
            raise ValueError(f"a revision is for a hub name, but {path} is on this machine")
        return path.absolute()
    if not isinstance(source, str) or not _may_be_hub_name(source):
        raise FileNotFoundError(f"there is no file or folder {os.fspath(source)!r}")
    parts = source.split("/")
    try:
        return _download("/".join(parts[:2]), "/".join(parts[2:]), revision)
    except Exception as error:
        # The client's errors have no common base, and change with its HTTP library.
        if type(error).__module__.startswith(("builtins", "microtile")):
            raise
        raise FileNotFoundError(
            f"there is no file or folder {source!r}, and the hub has not given such a model: {error}"
        ) from error


def _may_be_hub_name(name: str) -> bool:
    parts = name.split("/")
    if not all(part and part[0] not in ".~" for part in parts):
        return False
    return not (name.endswith(_READABLE) and len(parts) < 3)


def _download(repository: str, inside: str, revision: str | None) -> Path:
    """Repositories often hold a model several times over, so the small files decide which large ones come."""
    from huggingface_hub import snapshot_download

    def fetch(*wanted: str, unwanted: tuple[str, ...] = ()) -> Path:
        nonlocal revision
        snapshot = Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=[*wanted], ignore_patterns=[*unwanted]
            )
        )
        revision = snapshot.name  # The commit, in case the branch moves meanwhile.
        return snapshot

    is_file = inside.endswith(_READABLE)
    folder = Path(inside).parent if is_file else Path(inside)

    def pattern(text: str) -> str:
        return str(Path(glob.escape(str(folder)), text))

    local = fetch(pattern("*"), unwanted=(pattern("*/*"), *(f"*{suffix}" for suffix in _WEIGHTS))) / folder
    if is_file:
        names = [path.name for path in numbered_with(Path(inside))]
    else:
        names = [*(indexed_shards(local) or [SINGLE_FILE])]
    side_folders = (pattern(f"{name}/*") for name in SIDE_FOLDERS)
    snapshot = fetch(*(pattern(glob.escape(name)) for name in names), *side_folders, unwanted=("*.bin",))
    if not is_file and not (local / names[0]).exists():
        fetch(pattern("*.safetensors"), unwanted=(pattern("*/*"),))
        if not any(local.glob("*.safetensors")):
            raise FileNotFoundError(
                f"{Path(repository, inside)} on the hub has no safetensors files: name a GGUF file as in "
                f"{repository}/FILE.gguf"
            )
    if not (snapshot / inside).exists():
        raise FileNotFoundError(f"{repository} on the hub has no {inside!r}")
    return snapshot / inside


def side_files(folder: Path) -> list[Path]:
    """What travels with a model's weights: its tokenizer, templates, code and licence."""
    own = [
        path
        for path in folder.glob("[!.]*")
        if not path.name.endswith(_WEIGHTS) and not any(fnmatchcase(path.name, name) for name in _REWRITTEN)
    ]
    nested = [path for name in SIDE_FOLDERS for path in folder.glob(f"{name}/[!.]*")]
    return sorted(path for path in own + nested if path.is_file())
