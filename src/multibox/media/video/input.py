"""One opening of a video file, camera or stream, read for as long as it lasts."""

import errno
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from multibox.core.errors import MultiboxError
from multibox.media.urls import is_http, without_secrets
from multibox.media.video.frame_threads import FrameThreads

Packet: TypeAlias = "av.Packet[Any]"

TIMEOUT_SECONDS = 15
PACE_SECONDS = 2
"""How long a stream of unknown length is watched, to see whether it arrives as it plays."""
CAMERA = re.compile(r"camera:(.+)|(\d{1,2})|/dev/video(\d+)")
UNTIMED_PACE_SECONDS = 0.5
"""The same for a stream without timestamps, which is live unless it is faster than any camera."""
MAX_CAMERA_RATE = 240
_MAC_FRAME_RATES = ("30", "ntsc", "25", "60", "24", "50", "20", "15", "10", "5")
"""AVFoundation takes only a rate that the camera lists, and FFmpeg's default, 29.97, is rare."""
_BACK, _AHEAD = Fraction(-1, 4), 10
"""In seconds. A step outside these bounds is a new clock, and not jitter or a pause."""
_MAX_WATCHED_BYTES = 50_000_000
_STATE_A_DURATION = frozenset({"matroska,webm", "avi", "flv", "mxf"})
_SKIP_DAMAGE = frozenset({"matroska,webm", "flv", "asf", "mxf", "ogg"})
"""These demuxers look for the next good packet without a word."""
_MAX_PADDING = 4096
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_VIDEO_FORMATS = (
    "asf,avi,dhav,dv,flv,h264,hevc,ifv,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,"
    "obu,ogg,rm,vc1,wtv,yuv4mpegpipe"
)
"""FFmpeg would also show text as video, and follow a playlist to wherever it points."""
_UNCOUNTED = 1 << 30
"""The count of frames in an AVI that was written to a pipe."""
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
"""PyAV 18 refuses a file whose title is not UTF-8 unless it is told not to. 19 never does."""


class VideoInput:
    """The packets and frames of a source.

    Attributes:
        label: what messages call it.
        stream: its first video stream.
        pixel_aspect: the width of that stream's pixels over their height.
        is_untimed: whether its format has no timestamps, so that FFmpeg makes up 25 a second.
        is_segmented: whether it is fetched in pieces of some seconds, as HLS is.
        damaged: how many packets so far were damaged, or followed a part that was lost.
        failure: why it ended early, if it did.
        hung_up: whether its server closed the connection without having said how long it is.
    """

    def __init__(self, source: Path | str, label: str | None = None) -> None:
        label = label or without_secrets(str(source))
        self.source, self.label = source, label
        try:
            self.container = _open(source)
        except (av.FFmpegError, ValueError) as error:
            raise MultiboxError(f"{label}: cannot open it as a video ({_reason(error)})") from None
        videos = self.container.streams.video
        if not videos or videos[0].codec_context is None:
            self.container.close()
            lacks = "video in a codec that can be decoded" if videos else "video"
            raise MultiboxError(f"{label}: holds no {lacks}")
        self.stream, format = videos[0], self.container.format
        self.is_untimed = Flags.no_timestamps in Flags(format.flags) or "_pipe" in format.name
        self.is_segmented = format.name in ("hls", "dash")
        self.pixel_aspect = Fraction(self.stream.sample_aspect_ratio or 1)  # type: ignore[arg-type]
        self.damaged, self.hung_up = 0, False
        self.failure: str | None = None
        self._watched: deque[Packet] = deque()
        self._threads: FrameThreads | None = None
        self._packets = _without_jumps(self._read()) if has_jumps(self.container) else self._read()

    def is_live(self) -> bool:
        """Whether it is known to go on with or without us. Ask before reading."""
        source = self.source
        if isinstance(source, Path) or self.container.duration:
            return False
        # Only HTTP and TCP wait for a slow reader, and so may be carrying a file.
        if self.is_segmented or not (is_http(source) or source.startswith("tcp:")):
            return True
        if self.container.size:
            return False
        if self.is_untimed:
            return trickles([clock for clock, _ in self._watch(UNTIMED_PACE_SECONDS)])
        return plays_as_it_arrives(self._watch(PACE_SECONDS))

    def packets(self) -> Iterator[Packet]:
        """The packets of every stream, up to the end or to a failure."""
        while self._watched:
            yield self._watched.popleft()
        yield from self._packets

    def frames(self) -> Iterator[av.VideoFrame]:
        """Every frame that can be decoded."""
        is_file = isinstance(self.source, Path) and self.source.is_file()
        if is_file and FrameThreads.suit(self.stream):
            self._threads = FrameThreads(self.stream)
        end = step = Fraction(0)
        previous, position = None, None
        unread = deque([0], maxlen=2)  # The bytes passed over before each of the latest frames.
        skips_damage = self.container.format.name in _SKIP_DAMAGE
        for packet in self.packets():
            if packet.pts is not None and packet.time_base:
                end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if skips_damage and packet.pos is not None:
                unread[-1] += packet.pos - (position or packet.pos)
                position = packet.pos + packet.size
            if packet.stream_index == self.stream.index:
                if (now := seconds(packet)) is not None:
                    pause = now - (now if previous is None else previous)
                    # A variable frame rate leaves a gap in time, but none in the file.
                    self.damaged += sum(unread) > _MAX_PADDING and 0 < 3 * step < 2 * pause
                    end, step, previous = max(end, now), max(step, pause), now
                    unread.append(0)
                yield from self._decode(packet)
        yield from self._decode(None)
        if self._threads and (missing := self._threads.missing()):
            yield from self._decode_again(missing)
        self.failure = self._shortfall(end, step) or self.failure

    def _decode(self, packet: "Packet | None") -> list[av.VideoFrame]:
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError:
            self.damaged, frames = self.damaged + 1, []
        else:
            self.damaged += any(each.is_corrupt for each in (packet, *frames) if each is not None)
        if self._threads:
            self._threads.note(packet, frames)
        return frames

    def _decode_again(self, missing: dict[int | None, int]) -> Iterator[av.VideoFrame]:
        """The last frames that `FrameThreads` lost, from a decoder that holds no packet back."""
        again = VideoInput(self.source, self.label)
        with again.container:
            packets = (each for each in again.packets() if each.stream_index == self.stream.index)
            for packet in chain(islice(packets, min(missing.values()), None), [None]):
                yield from (frame for frame in again._decode(packet) if frame.pts in missing)
        self.damaged = max(self.damaged, again.damaged)

    def _read(self) -> Iterator[Packet]:
        latest = time.monotonic()
        while True:
            try:
                for packet in self.container.demux():
                    latest = time.monotonic()
                    if packet.size:
                        yield packet
                return
            except av.FFmpegError as error:
                # A camera on macOS answers "try again" until its next frame is ready.
                is_early = isinstance(error, BlockingIOError)
                if is_early and time.monotonic() < latest + TIMEOUT_SECONDS:
                    time.sleep(0.005)
                    continue
                # Where HTTP states no length, a normal end looks the same as a break.
                is_unsized = is_http(str(self.source)) and not self.container.size
                if is_unsized and error.errno == errno.EIO:
                    self.hung_up = True
                else:
                    self.failure = f"the video broke off ({_reason(error)})"
                return

    def _watch(self, duration: float) -> list[tuple[float, float]]:
        """When each of the first packets of video arrives, and its own time. They are kept."""
        arrivals, size, deadline = [], 0, time.monotonic() + duration
        for packet in self._packets:
            self._watched.append(packet)
            now, size, stamp = time.monotonic(), size + packet.size, seconds(packet)
            if packet.stream_index == self.stream.index and (stamp is not None or self.is_untimed):
                arrivals.append((now, float(stamp or 0)))
            if now > deadline or size > _MAX_WATCHED_BYTES:
                break
        return arrivals

    def _shortfall(self, end: Fraction, longest_step: Fraction) -> str | None:
        """Most demuxers take the end of a cut file for the end of the video, without a word."""
        container, stream = self.container, self.stream
        stated = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and stream.time_base:
            # FFmpeg shrinks an AVI's duration to fit the file, but not its count of frames.
            stated = float(stream.frames * stream.time_base) if stream.frames < _UNCOUNTED else 0
        if container.format.name in _STATE_A_DURATION:
            is_cut = stated - end > max(2 * longest_step, Fraction(1, 4))
        elif "mp4" in container.format.name and len(stream.index_entries) and container.size:
            last = stream.index_entries[-1]
            is_cut = last.pos + last.size > container.size
        else:
            is_cut = isinstance(self.source, Path) and _lacks_bytes(self.source, container)
            return "the video is cut short" if is_cut else None
        return f"the video is cut short, at {float(end):.1f} of {stated:.1f} s" if is_cut else None


def holds_video(file: Path) -> bool:
    """Whether FFmpeg knows the file's content as video, whatever it is called."""
    options = {"format_whitelist": _VIDEO_FORMATS}
    with (
        suppress(av.FFmpegError),
        av.open(str(file.absolute()), "r", None, options, **_ANY_METADATA) as video,
    ):
        # Canon's raw photos are MP4 files too.
        is_photo = video.metadata.get("major_brand") == "crx "
        return not is_photo and any(map(_is_moving_picture, video.streams.video))
    return False


def has_jumps(container: InputContainer) -> bool:
    """Whether its format lets the clock start again, as MPEG-TS does."""
    return Flags.ts_discont in Flags(container.format.flags)


def seconds(packet: Packet) -> Fraction | None:
    """When a packet is decoded, if it says."""
    stamp = packet.pts if packet.dts is None else packet.dts
    return None if stamp is None or not packet.time_base else stamp * packet.time_base


def _without_jumps(packets: Iterable[Packet]) -> Iterator[Packet]:
    """Shift whatever follows a jump to where the earlier part ended.

    The first stream to reach a jump sets the shift, and the others take it over as they get there.
    """
    latest = Fraction(0)
    shifts: dict[int, Fraction] = {}
    ends: dict[int, Fraction] = {}
    for packet in packets:
        index, time, base = packet.stream_index, seconds(packet), packet.time_base
        if time is not None and base and packet.stream and packet.stream.type in ("video", "audio"):
            shift = shifts.get(index, latest)
            if index in ends and not _BACK <= time + shift - ends[index] <= _AHEAD:
                if latest == shift or time + latest - ends[index] < _BACK:
                    latest = max(ends.values()) - time
                shift = latest
            shifts[index], ends[index] = shift, time + shift + (packet.duration or 0) * base
            if packet.pts is not None:
                packet.pts += round(shift / base)
            if packet.dts is not None:
                packet.dts += round(shift / base)
        yield packet


def plays_as_it_arrives(arrivals: list[tuple[float, float]]) -> bool:
    """Whether the video's time kept step with the clock, given both for each packet.

    Only the second half counts, since servers send a backlog at first.
    """
    if not arrivals:
        return False
    last_clock, last_time = arrivals[-1]
    halfway = (arrivals[0][0] + last_clock) / 2
    clock, video_time = next(row for row in reversed(arrivals) if row[0] <= halfway)
    waited = last_clock - clock
    return waited >= PACE_SECONDS / 8 and 0.5 <= (last_time - video_time) / waited <= 1.5


def trickles(arrivals: list[float]) -> bool:
    """Whether the last of these frames came as a camera sends them, and not as a download."""
    last = arrivals[-10:]
    return not last or last[-1] - last[0] >= (len(last) - 1) / MAX_CAMERA_RATE


def _reason(error: Exception) -> object:
    """FFmpeg's own words for a timeout are "Immediate exit requested"."""
    if isinstance(error, av.error.ExitError):
        return f"nothing came for {TIMEOUT_SECONDS} seconds"
    return getattr(error, "strerror", error)


def _is_moving_picture(stream: av.VideoStream) -> bool:
    """As against the cover of a song, or other bytes that only begin as a video does."""
    is_cover = Disposition.attached_pic in stream.disposition
    return not is_cover and bool(stream.codec_context and stream.codec_context.width)


def _lacks_bytes(file: Path, container: InputContainer) -> bool:
    """For the formats whose duration FFmpeg works out from what is left of the file."""
    if container.format.name not in ("asf", "mpegts", "ogg") or not file.is_file():
        return False
    size = file.stat().st_size
    with file.open("rb") as content:
        if container.format.name == "asf":
            # The header states the file's size, unless it was written as a broadcast.
            properties = content.read(1 << 16).partition(_ASF_PROPERTIES)[2]
            is_broadcast = int.from_bytes(properties[72:73]) & 1
            return not is_broadcast and int.from_bytes(properties[24:32], "little") > size
        content.seek(max(size - (1 << 16), 0))
        tail = content.read()
    if container.format.name == "ogg":
        return not int.from_bytes(tail.rpartition(b"OggS\0")[2][:1]) & 4  # The last page's flag.
    # Each packet has 188 bytes, or 204 with error correction, and begins with a "G".
    return not any(tail[-length:].startswith(b"G") for length in (188, 204))


def _open(source: Path | str) -> InputContainer:
    name, driver, attempts = _address(source)
    while True:
        try:
            options = attempts.pop(0)
            timeout = None if isinstance(source, Path) else TIMEOUT_SECONDS
            container: InputContainer = av.open(
                name, "r", driver, options, timeout=timeout, **_ANY_METADATA
            )
            return container
        except av.FFmpegError:
            if not attempts:
                raise


def _address(source: Path | str) -> tuple[str, str | None, list[dict[str, str]]]:
    """What FFmpeg calls the source, its driver if it is a camera, and the options to try."""
    if isinstance(source, Path):
        return str(source.absolute()), None, [{}]
    if not (camera := CAMERA.fullmatch(source)):
        # Over UDP, which FFmpeg would try first, a busy network smears the picture.
        return source, None, [{"rtsp_flags": "prefer_tcp"} if source.startswith("rtsp") else {}]
    name = next(filter(None, camera.groups()))
    drivers: dict[str, tuple[str, str, list[dict[str, str]]]] = {
        "darwin": (name, "avfoundation", [{"framerate": rate} for rate in _MAC_FRAME_RATES]),
        "win32": (f"video={name}", "dshow", [{}]),
    }
    return drivers.get(sys.platform, (f"/dev/video{name}", "v4l2", [{}]))
