"""Runs the detector for many requests: decoding on several threads, and the network on one."""

import asyncio
import base64
import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from starlette.exceptions import HTTPException

from multibox.backends.base import ModelError
from multibox.core.errors import MultiboxError
from multibox.core.spec import Size
from multibox.detections import Detections
from multibox.inference.detector import Detector, Prepared
from multibox.media.images import TooManyPixelsError, read_header, read_picture
from multibox.serving.uploads import UNNAMED

MAX_PIXELS = 64_000_000
MAX_REQUESTS = 64
"""How many requests may be arriving, waiting or running at once."""
PREVIEW_SIDE = 1600


class _Job(NamedTuple):
    prepared: Prepared
    score: str | None
    found: Future[Detections]


class Workers:
    """Pictures that wait together are run as a batch, where that suits the runtime."""

    def __init__(self, detector: Detector) -> None:
        self._detector, self._requests = detector, 0
        self._decoders, self._network = ThreadPoolExecutor(detector.threads), ThreadPoolExecutor(1)
        self._decoded = asyncio.Semaphore(detector.ahead + 2 * detector.batch)
        self._jobs: deque[_Job] = deque()

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Hold a place in the queue. Take it before reading a body, to bound memory too."""
        if self._requests >= MAX_REQUESTS:
            message = f"{MAX_REQUESTS} requests are waiting already. Try again shortly."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def detect(self, content: bytes, score: str | None) -> tuple[Size, Detections]:
        """Return the upright size of the picture in a file's bytes, and its detections.

        If the call is cancelled, whatever has not yet begun is dropped.
        """
        async with self._decoded:
            prepared = await asyncio.wrap_future(self._decoders.submit(self._decode, content))
            job = _Job(prepared, score, Future())
            self._jobs.append(job)
            self._network.submit(self._run_batch)
            try:
                return prepared.size, await asyncio.wrap_future(job.found)
            except MultiboxError as error:
                status = 500 if isinstance(error, ModelError) else 422
                raise HTTPException(status, str(error)) from None

    async def preview(self, content: bytes) -> str:
        """Return a picture that `detect` accepted, as decoded, in a `data:` URL of a JPEG."""
        return await asyncio.wrap_future(self._decoders.submit(_preview, content))

    def close(self) -> None:
        """End the threads."""
        self._decoders.shutdown()
        self._network.shutdown()

    def _decode(self, content: bytes) -> Prepared:
        try:
            width, height = read_header(content, UNNAMED).size
            if width * height > MAX_PIXELS:
                raise TooManyPixelsError
            return self._detector.prepare(content, UNNAMED)
        except TooManyPixelsError:
            message = f"the picture has over {MAX_PIXELS / 1e6:g} million pixels. Shrink it."
            raise HTTPException(413, message) from None
        except MultiboxError as error:
            raise HTTPException(400, str(error)) from None

    def _run_batch(self) -> None:
        """Run the next batch, if any. Each job calls this, so an earlier call may have run it."""
        batch: list[_Job] = []
        while self._jobs and len(batch) < self._detector.batch:
            if batch and self._jobs[0].score != batch[0].score:
                break
            if (job := self._jobs.popleft()).found.set_running_or_notify_cancel():
                batch.append(job)
        if not batch:
            return
        try:
            results = self._detector.run([job.prepared for job in batch], batch[0].score)
        except Exception as error:
            for job in batch:
                job.found.set_exception(error)
        else:
            for job, found in zip(batch, results, strict=True):
                job.found.set_result(found)


def _preview(content: bytes) -> str:
    image = read_picture(content, (PREVIEW_SIDE // 2, PREVIEW_SIDE // 2), name=UNNAMED).image
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
