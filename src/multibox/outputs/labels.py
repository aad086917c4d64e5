"""`dataset/`: the results as labels, with their pictures, to be corrected and trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from multibox.core.progress import log
from multibox.data.dataset import Dataset, Sample
from multibox.detections import suppress
from multibox.inference.result import Result
from multibox.outputs.base import Job, Sink, picture_name

SAME_OBJECT_IOU = 0.7
"""Of two boxes that overlap by more, only the better is a label, whatever their classes."""


class LabelFiles(Sink):
    """Frames, pictures from URLs and all pictures of `--blur` are saved under `frames`."""

    def __init__(self, job: Job) -> None:
        # The label formats take a while to import, and most runs do without them.
        from multibox.data.convert import writer_for

        super().__init__(job)
        writer_for(job.label_format)
        self._places = {class_id: place for place, class_id in enumerate(job.classes)}
        self._samples: list[Sample] = []

    def add(self, result: Result) -> None:
        """Keep the result as a sample."""
        found = suppress(result.detections, SAME_OBJECT_IOU, across_classes=True)
        name, file = picture_name(result), result.source.address
        if result.frame or result.hidden or self.job.blur or isinstance(file, str):
            file = self.job.folder.save_picture(result.image, Path("frames", name))
            name = name.with_suffix(file.suffix)
        ids = np.array([self._places[i] for i in found.class_id.tolist()], np.int64)
        sample = Sample.from_boxes(file, name.as_posix(), result.size, found.xyxy, ids)
        self._samples.append(replace(sample, model_labelled=True))

    def close(self) -> None:
        """Write the data set."""
        from multibox.data.convert import save_dataset

        if not self._samples:
            return
        folder, classes = self.job.folder, list(self.job.classes.values())
        dataset = Dataset(folder.path, "detections", classes, {"train": self._samples})
        out = folder.new_folder("dataset")
        save_dataset(dataset, out, self.job.label_format)
        log.info("Model-labelled data set, to be corrected before training: %s", out)
