"""Zero-shot detectors, which find what a text describes, through the transformers library."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from multibox.core.errors import MultiboxError, first_line
from multibox.detections import Detections
from multibox.media.images import Picture
from multibox.model.devices import pick_device

# Otherwise transformers asks a service on the hub to convert a model that has no safetensors file.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

CAPTION_MODELS = {"owlvit", "owlv2"}
"""These learned from captions, so they are asked for "a photo of a cat" and not for "cat"."""
PHRASE_MODELS = {"grounding-dino", "mm-grounding-dino"}
"""These answer with pieces of the text and not with classes, so each class is asked for alone."""


class ZeroShotDetector:
    """A model from the Hugging Face hub or from a folder. No code that comes with it is run.

    Args:
        model: its name or folder.
        revision: the commit to download.
        classes: what to look for, in English.
        device: as torch names it. The default is a GPU if there is one.
    """

    def __init__(
        self, model: str, revision: str, classes: Sequence[str], device: str | None = None
    ) -> None:
        self._classes, self._device = tuple(classes), pick_device(device)
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        try:
            network, loading = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(
                model, **source, use_safetensors=True, use_kernels=False, dtype=torch.float32,
                output_loading_info=True,
            )  # fmt: skip
            self._processor = transformers.AutoProcessor.from_pretrained(model, **source)
        except Exception as error:  # The hub, the network and each file's parser raise their own.
            raise MultiboxError(
                f"{model}: cannot load it as a zero-shot detector ({first_line(error)})\n"
                "Check the name and your connection to huggingface.co, or name a model's folder."
            ) from error
        if missing := loading["missing_keys"]:  # transformers would fill them with random numbers.
            raise MultiboxError(f"{model} lacks the weights {min(missing)}. Name a whole detector.")
        self._network, self._kind = network.to(self._device).eval(), network.config.model_type
        start = "a photo of a " if self._kind in CAPTION_MODELS else ""
        self._texts = [start + name.replace("_", " ") for name in classes]
        tokenizer = self._processor.tokenizer
        for name, text in zip(classes, self._texts, strict=True):
            if len(tokenizer.tokenize(text, add_special_tokens=True)) > tokenizer.model_max_length:
                raise MultiboxError(f"the class {name!r} is too long for {model}. Use fewer words.")

    def __call__(self, picture: Picture, score: float) -> Detections:
        """Every box that scores over `score`, before clipping and non-maximum suppression."""
        if self._kind in PHRASE_MODELS:
            answers = [self._ask(picture, [text], score) for text in self._texts]
            ids = np.repeat(np.arange(len(answers)), [len(one["scores"]) for one in answers])
        else:
            answers = [self._ask(picture, self._texts, score)]
            ids = answers[0]["labels"].cpu().numpy()
        xyxy, confidence = (
            torch.cat([one[key] for one in answers]).cpu().numpy() for key in ("boxes", "scores")
        )
        return Detections(xyxy, confidence, ids, self._classes)

    @torch.inference_mode()
    def _ask(self, picture: Picture, texts: list[str], score: float) -> Any:
        inputs = self._processor(images=picture.image, text=[texts], return_tensors="pt")
        outputs = self._network(**inputs.to(self._device))
        return self._processor.post_process_grounded_object_detection(
            outputs, threshold=score, target_sizes=[picture.size[::-1]]
        )[0]
