"""Two cameras on loopback that drop, stall and change size, counted by one `multibox track`.

python benchmarks/soak.py VIDEOS OUT [MINUTES]

VIDEOS holds TUD-Stadtmitte.mp4 and TUD-Campus.mp4. Each camera shows its clip again and again as
Motion JPEG. Faults come between two showings, so that every crossing can be seen. The exit status
is 1 unless the counts are those of the files, the gaps are recorded and memory is flat.
"""

import csv
import io
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, pairwise
from pathlib import Path

import av
import psutil
from PIL import Image

RATE = 5
SIZES = [(192, 144), (256, 192)]
MODEL = "-m lite-int8 --size 160x128 --threads 1 --classes person".split()
"""Small, so that the test can run beside other work."""
CLIPS = {"1": "TUD-Stadtmitte.mp4", "2": "TUD-Campus.mp4"}
LINES = ["west=0.3,0,0.3,1", "middle=0.5,0,0.5,1", "east=0.7,0,0.7,1"]
FAULTS = {
    "1": [(0.1, "drop", 10), (0.2, "resize", 0), (0.3, "stall", 6), (0.5, "drop", 150),
          (0.7, "stall", 40), (0.8, "resize", 0), (0.9, "drop", 0)],
    "2": [(0.05, "stall", 25), (0.25, "drop", 45), (0.4, "resize", 0), (0.5, "stall", 150),
          (0.65, "drop", 5), (0.75, "resize", 0), (0.85, "stall", 4)],
}  # fmt: skip
"""When, as a share of the run; what; and for how many seconds in a run of 30 minutes."""


def showing(clip, size):
    """The clip as JPEGs at `RATE`, with two seconds of grey before and after it."""
    with av.open(clip) as video:
        step = round(video.streams.video[0].average_rate / RATE)
        images = [frame.to_image().resize(size) for frame in video.decode(video=0)][::step]
    grey, jpegs = [Image.new("RGB", size, "grey")] * 2 * RATE, []
    for image in grey + images + grey:
        image.save(file := io.BytesIO(), "JPEG", quality=85)
        jpegs.append(file.getvalue())
    return jpegs


def save(jpegs, size, path):
    """The very same JPEGs as a file."""
    with av.open(path, "w") as video:
        stream = video.add_stream("mjpeg", RATE, width=size[0], height=size[1], pix_fmt="yuvj420p")
        for number, jpeg in enumerate(jpegs):
            packet = av.Packet(jpeg)
            packet.stream, packet.time_base = stream, Fraction(1, RATE)
            packet.pts = packet.dts = number
            video.mux(packet)


class Camera:
    """`sent` holds the time of every frame, and `shown` the whole showings by size."""

    def __init__(self, clip, faults, seconds):
        self.jpegs = {size: showing(clip, size) for size in SIZES}
        self.sent, self.shown, self.is_done = [], Counter(), False
        self._faults, self._seconds, self._sizes = list(faults), seconds, cycle(SIZES)
        self._size, self._state, self._until = next(self._sizes), "", 0

    def serve(self, request):
        """Answer one connection, for as long as the next fault lets it last."""
        if time.time() < self._until:
            if self._state == "drop":
                return request.send_error(503)
            return time.sleep(self._until - time.time())
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        request.end_headers()
        while (share := (time.time() - (self.sent or [time.time()])[0]) / self._seconds) < 1:
            if self._faults and self._faults[0][0] <= share and not self._fault():
                return None
            self._show(request.wfile)
        self.is_done = True
        while True:
            self._send(request.wfile, self.jpegs[self._size][0])

    def _fault(self):
        """Whether the connection goes on."""
        _, self._state, length = self._faults.pop(0)
        length = max(length * self._seconds / 1800, min(length, 4))
        self._until = time.time() + length
        if self._state == "resize":
            self._size = next(self._sizes)
        elif self._state == "stall":
            time.sleep(length)
        return self._state != "drop" and length < 15  # By then, multibox has hung up.

    def _show(self, file):
        for jpeg in self.jpegs[self._size]:
            self._send(file, jpeg)
        self.shown[self._size] += 1

    def _send(self, file, jpeg):
        time.sleep(1 / RATE - time.time() % (1 / RATE))
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
        file.write(head + jpeg + b"\r\n")
        self.sent.append(time.time())


def track(sources, out, *options):
    lines = [word for line in LINES for word in ("--line", line)]
    command = ["track", *sources, *MODEL, *lines, "--out", out]
    return psutil.Popen([sys.executable, "-m", "multibox", *command, *options])


def watch(cameras, out, every):
    """Count until the cameras are done. Gives each one's name, and the memory every second."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                cameras[self.path[-1]].serve(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = {n: f"http://127.0.0.1:{server.server_port}/live.mjpg?channel={n}" for n in cameras}
        process, memory = track(urls.values(), out, "--every", every), []
        while process.poll() is None and not all(each.is_done for each in cameras.values()):
            memory.append(process.memory_info().rss / 1e6)
            time.sleep(1)
        process.terminate()
        process.wait()
        server.shutdown()
    return urls, memory


def from_files(camera, folder):
    """The crossings that the camera's showings have when they are read as files."""
    folder.mkdir()
    counts = Counter()
    for size, times in camera.shown.items():
        save(camera.jpegs[size], size, clip := folder / f"{size[0]}.avi")
        if track([clip], clip.with_suffix(""), "--no-drawings").wait():
            raise subprocess.SubprocessError(f"{clip} could not be counted")
        [totals] = json.loads((clip.with_suffix("") / "totals.json").read_text()).values()
        for place, directions in totals["lines"].items():
            counts.update({(place, way): times * sum(n.values()) for way, n in directions.items()})
    return counts


def compare(camera, rows, expected):
    """Print a camera's figures, and say whether they pass."""
    counts, unseen = Counter(), {}
    for row in rows:
        counts[row["place"], row["direction"]] += int(row["count"])
        span = tuple(datetime.fromisoformat(row[key]).timestamp() for key in ("start", "end"))
        unseen[span] = float(row["unseen_seconds"])
    # The first interval began before the camera did.
    gaps = [(a, b) for a, b in pairwise([0, *camera.sent]) if b - a > 2.5 / RATE]
    true = {
        (start, end): sum(max(min(b, end) - max(a, start), 0) for a, b in gaps)
        for start, end in unseen
    }
    wrong = ((counts - expected) + (expected - counts)).total()
    worst = max(abs(unseen[span] - true[span]) for span in unseen)
    is_unbroken = all(a[1] == b[0] for a, b in pairwise(unseen))
    print(
        f"  crossings: {counts.total()} live and {expected.total()} from files; "
        f"{wrong} differ by line and direction, which is {wrong / expected.total():.1%}\n"
        f"  {len(gaps) - 1} gaps: {sum(true.values()):.1f} s, and {sum(unseen.values()):.1f} s "
        f"recorded; the worst of {len(unseen)} intervals is off by {worst:.1f} s"
    )
    return wrong <= 0.05 * expected.total() and worst < 3 and is_unbroken


if __name__ == "__main__":
    videos, out, minutes = Path(sys.argv[1]), Path(sys.argv[2]), float([*sys.argv, 30][3])
    out.mkdir(parents=True)
    cameras = {n: Camera(videos / clip, FAULTS[n], 60 * minutes) for n, clip in CLIPS.items()}
    urls, memory = watch(cameras, out / "live", f"{2 * minutes:g}s")
    with (out / "live" / "counts.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    passed = []
    for n, camera in cameras.items():
        expected = from_files(camera, out / f"files-{n}")
        print(f"{CLIPS[n]}, shown {camera.shown.total()} times in {len(camera.sent)} frames")
        passed.append(compare(camera, [r for r in table if r["source"] == urls[n]], expected))
    sixth = len(memory) // 6
    peaks = [max(memory[i * sixth : (i + 1) * sixth]) for i in range(6)]
    print("peak MB in each sixth of the run:", *(f"{peak:.0f}" for peak in peaks))
    # The largest frames have been seen by the middle of the run.
    sys.exit(not (all(passed) and max(peaks[3:]) <= 1.05 * max(peaks[:3])))
