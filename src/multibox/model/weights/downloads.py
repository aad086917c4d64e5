"""The backbone weights that a bundled model needs but that are too large for the package."""

import hashlib
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from multibox.core.errors import MultiboxError, first_line
from multibox.core.files import cache_folder
from multibox.core.progress import log
from multibox.media.urls import without_secrets
from multibox.model.designs import DESIGNS, DINOV2
from multibox.model.weights import locate

HUB_FILE = "model.safetensors"


class Download(NamedTuple):
    """The weights in one commit of a timm model on the Hugging Face Hub."""

    revision: str
    sha256: str


DOWNLOADS = {
    DINOV2: Download(
        "4610ca143709d58a633b6397a74412c2c3842454",
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    )
}


def borrowed_backbone(model_file: Path) -> Path | None:
    """Return the backbone weights that a bundled model's file leaves out, if it does."""
    design = DESIGNS.get(model_file.stem) if model_file.parent == locate.ASSETS else None
    return backbone_file(design.backbone) if design and design.backbone in DOWNLOADS else None


def backbone_file(name: str) -> Path:
    """Return the cached weights of a backbone in `DOWNLOADS`, fetched if missing or damaged.

    They are copied out of the hub's cache, since ONNX Runtime refuses the links that it is made of.
    """
    (revision, sha256), path = DOWNLOADS[name], cache_folder("backbones") / f"{name}.safetensors"
    if path.is_file() and _digest(path) == sha256:
        return path
    from huggingface_hub import hf_hub_download, hf_hub_url

    log.info("Fetching the backbone %s, once", name)
    try:
        fetched = Path(hf_hub_download(f"timm/{name}", HUB_FILE, revision=revision))
    except Exception as error:  # The hub and its HTTP client share no narrower base.
        url = without_secrets(hf_hub_url(f"timm/{name}", HUB_FILE, revision=revision))
        raise MultiboxError(
            f"cannot download {url} ({first_line(error.__cause__ or error)})\n"
            f"Try again, or fetch that file another way and save it as {path}"
        ) from error
    if _digest(fetched) != sha256:
        raise MultiboxError(f"{fetched.resolve()}: wrong SHA-256 hash. Delete it and try again.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Several processes may be here at once, so each copies to a place of its own first.
    with TemporaryDirectory(dir=path.parent) as own:
        shutil.copyfile(fetched, Path(own, HUB_FILE)).replace(path)
    return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
