import json
import signal
import sys
from collections import Counter
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import TINY_MODEL, film, python, write

from multibox import Detector, MultiboxError, detect
from multibox.media.video import VideoReader
from multibox.media.video.writer import VideoWriter


def facts(path):
    with av.open(str(path)) as video:
        frames = list(video.decode(video=0))
        return (
            [f.time for f in frames],
            frames[0],
            video.duration / 1e6,
            video.streams.video[0].codec_context.name,
        )


@pytest.mark.parametrize(
    ("times", "base"),
    [
        (range(0, 15015, 1001), Fraction(1, 30000)),
        ([0, 33, 40, 200, 210, 500, 533], Fraction(1, 1000)),
    ],
    ids=["29.97", "variable"],
)
def test_frames_keep_their_times(cli, times, base):
    film("in.mp4", times, base)
    lines = [
        json.loads(line)
        for line in cli("detect", "in.mp4", "--json", "--out", "out").out.splitlines()
    ]
    assert [line["frame"] for line in lines] == list(range(len(times)))
    before, (after, frame, duration, codec) = facts("in.mp4"), facts("out/in.mp4")
    assert after == pytest.approx(before[0], abs=1e-4)
    assert duration == pytest.approx(before[2], abs=0.04)
    assert (codec, frame.format.name) == ("h264", "yuv420p")
    content = Path("out/in.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_an_odd_turned_video_comes_out_upright():
    film("in.mp4", range(5), Fraction(1, 30), size=(65, 47), rotation=90)
    detect("in.mp4", out="out", detector=Detector(score=0.99))
    frame = facts("out/in.mp4")[1]
    pixels = frame.to_ndarray(format="rgb24").astype(int)
    assert (pixels.shape, frame.rotation) == ((66, 48, 3), 0)
    # A quarter turn anticlockwise takes the top left corner to the bottom left.
    assert pixels[58, 6].min() > 240
    assert np.abs(pixels[20, 30] - (10, 20, 90)).max() < 6


@pytest.mark.parametrize(("name", "sound"), [("in.mp4", "aac"), ("in.mkv", "pcm_s16le")])
def test_the_sound_is_kept(name, sound):
    detect(film(name, range(15), Fraction(1, 30), sound=sound), out="out")
    with av.open("out/in.mp4") as video:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
        assert video.streams.audio[0].codec_context.name == "aac"
    assert len(samples) == pytest.approx(24_000, abs=2100)
    assert samples.std() > 0.1


def test_a_broken_video_does_not_end_the_run(cli):
    write("clips/a.mp4", "not a video")
    film("clips/b.mp4", range(3), Fraction(1, 30))
    code, out, err = cli("detect", "clips", "--json")
    assert (code, len(out.splitlines())) == (1, 3) and "a.mp4" in err


def clip(
    path,
    frames=60,
    codec="libx264",
    sound=None,
    rate=48_000,
    layout="mono",
    seconds=None,
    **options,
):
    """Noise at 30 frames a second, each a key frame, with a tone that lasts as long."""
    random = np.random.default_rng(0)
    with av.open(path, "w", options=options) as out:
        video = out.add_stream(codec, 30, width=64, height=48, gop_size=1)
        audio = out.add_stream(sound, rate, layout=layout) if sound else None
        packets = []
        for pts in range(frames):
            frame = av.VideoFrame.from_ndarray(random.integers(0, 256, (48, 64, 3), np.uint8))
            frame.pts = pts
            packets += video.encode(frame)
        packets += video.encode()
        if audio:
            tone = 8000 * np.sin(np.arange(round(rate * (seconds or frames / 30))) / 10)
            frame = av.AudioFrame.from_ndarray(tone.astype(np.int16)[None], layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            packets += [*audio.encode(frame), *audio.encode()]
        out.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(path)


def damage(path, kind, number):
    with av.open(str(path)) as video:
        packet = bytes(list(video.demux(**{kind: 0}))[number])
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * len(packet), 1))


def read(path):
    with VideoReader(Path(path)) as video:
        return list(video)


def copy(path, frames=None):
    """Gives the times of the copy's frames, and of its sound with the loudness at each."""
    first, *_ = wanted = list(islice(read(path), frames))
    writer = VideoWriter(Path("copy.mp4"), first)
    for frame in wanted:
        writer.write(frame.picture.canvas(), frame)
    writer.close()
    assert not list(Path().glob(".*"))
    with av.open("copy.mp4") as video:
        assert all(s.codec_context.name in ("aac", "mp3float") for s in video.streams.audio)
        sound = list(video.decode(audio=0)) if video.streams.audio else []
    return facts("copy.mp4")[0], [(f.time, f.to_ndarray().std()) for f in sound]


@pytest.mark.parametrize(
    ("name", "codec", "sound"),
    [
        ("a.mkv", "libx264", "aac"),
        ("a.webm", "libvpx", "libopus"),
        ("a.avi", "mpeg4", "mp3"),
        ("a.avi", "libx264", None),
        ("a.flv", "libx264", None),
        ("a.mp4", "libx264", "aac"),
        ("a.wmv", "wmv2", None),
        ("a.ogg", "libvpx", None),
    ],
)
def test_half_a_video_gives_its_frames_and_is_reported(name, codec, sound, caplog):
    path = clip(
        name, codec=codec, sound=sound, **({"movflags": "+faststart"} if "mp4" in name else {})
    )
    assert len(read(path)) == 60 and not caplog.messages
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with VideoReader(path) as video, pytest.raises(MultiboxError, match=f"{name}: .*cut short"):
        frames.extend(video)
    assert 5 < len(frames) < 45


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.flv"])
def test_whole_videos_of_odd_timing_are_not_called_cut_short(name):
    for times in [0], [0, 1, 2, 90, 200], range(300, 310):
        assert len(read(film(name, times))) == len(times)
    assert len(read(clip(name, frames=5, sound="aac", seconds=2))) == 5


@pytest.mark.parametrize("format", ["avi", "matroska", "flv"])
def test_a_video_that_was_written_to_a_pipe_is_not_called_cut_short(format):
    class Pipe:
        write = (parts := []).append

    with av.open(str(clip("a.ts", 20))) as video, av.open(Pipe(), "w", format) as out:
        stream = out.add_stream_from_template(video.streams.video[0])
        for packet in islice(video.demux(), 20):
            packet.stream = stream
            out.mux(packet)
    assert len(read(write("piped", b"".join(Pipe.parts)))) == 20


def test_a_damaged_packet_costs_one_frame(caplog):
    damage(path := clip("a.mp4"), "video", 13)
    assert len(read(path)) == 59
    assert caplog.messages == ["a.mp4: damaged packets of video: 1"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize("number", [None, 20, *range(31, 40)])
def test_frame_threads_give_the_frames_of_one_thread(name, cores, number, monkeypatch):
    texture = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    with av.open(name, "w") as out:
        settings = {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
        stream = out.add_stream("libx264", 30, settings, width=64, height=48)
        for shift in range(40):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, shift, axis=1))))
        out.mux(stream.encode())
    if number:
        damage(Path(name), "video", number)

    def read_with(count):
        monkeypatch.setattr("multibox.media.video.frame_threads.cores", lambda: count)
        frames = read(name)
        return [(frame.pts, frame.pixels.tobytes()) for frame in frames], frames[-1].whole

    frames, whole = read_with(1)
    assert len(frames) >= 37 and whole == (number is None)
    assert read_with(cores) == (frames, whole)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_display_matrix_turns_and_mirrors(turns, mirror):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)
    with av.open("a.mov", "w") as out:
        stream = out.add_stream("png", 30, width=32, height=16, pix_fmt="rgb24")
        stream.set_display_rotation(90 * turns, hflip=mirror)
        out.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode()])
    [frame], expected = read("a.mov"), np.rot90(pixels, turns)
    assert np.array_equal(frame.pixels, expected[:, ::-1] if mirror else expected)


@pytest.mark.parametrize(
    ("matrix", "planes", "expected"),
    [
        # YCgCo: 200, 100 and 40 are 188, 102 and 50 in the limited range.
        (8, (110, 119, 197), (200, 100, 40)),
        (10, (126, 128, 128), (128, 128, 128)),
        (14, (126, 128, 128), (128, 128, 128)),
    ],
)
def test_rare_colour_matrices_are_converted(matrix, planes, expected):
    frame = av.VideoFrame.from_ndarray(
        np.tile(np.uint8(planes)[:, None, None], (16, 16)), "yuv444p"
    )
    with av.open("a.mkv", "w") as out:
        stream = out.add_stream("libx264", 30, {"qp": "0"}, width=16, height=16, pix_fmt="yuv444p")
        stream.codec_context.colorspace = frame.colorspace = matrix
        out.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(read("a.mkv")[0].pixels.astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("name", "sound", "rate"),
    [
        ("a.mkv", "mp3", 8000),
        ("a.avi", "mp3", 44_100),
        ("a.ts", "aac", 44_100),
        ("a.mkv", "ac3", 48_000),
    ],
)
def test_sound_of_any_kind_is_carried_over(name, sound, rate, caplog):
    times, heard = copy(clip(name, 30, "mpeg4", sound, rate))
    assert len(times) == 30 and heard[-1][0] == pytest.approx(1, abs=0.2)
    assert heard[len(heard) // 2][1] > 0.1 and not caplog.messages


def test_sound_in_an_unknown_codec_is_left_out_with_a_warning(caplog):
    path = clip("a.mkv", 10, sound="ac3")
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    times, heard = copy(path)
    assert (len(times), heard) == (10, [])
    assert caplog.messages == ["copy.mp4: written without sound (its codec is unknown)"]


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mkv", "ac3")])
def test_a_damaged_packet_of_sound_is_skipped(name, sound, caplog):
    damage(path := clip(name, 30, sound=sound), "audio", 9)
    times, heard = copy(path)
    assert len(times) == 30 and heard[-1][0] == pytest.approx(1, abs=0.1)
    assert caplog.messages == [f"{name}: skipped damaged packets of sound: 1"]


@pytest.mark.parametrize("offset", ["0", "5000"])
@pytest.mark.parametrize(("sound", "layout"), [("aac", "mono"), ("ac3", "5.1")])
def test_joined_recordings_run_on_with_their_sound_in_step(sound, layout, offset):
    first = clip("a.ts", 30, sound=sound, seconds=0.5)
    second = clip("b.ts", 30, sound=sound, layout=layout, output_ts_offset=offset)
    times, heard = copy(write("both.ts", first.read_bytes() + second.read_bytes()))
    assert times == pytest.approx(np.arange(60) / 30, abs=0.1)
    assert all(level < 0.01 for time, level in heard if 0.6 < time < 0.9)
    assert all(level > 0.03 for time, level in heard if 1.15 < time < 1.9)
    assert heard[-1][0] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mkv", "pcm_s16le")])
@pytest.mark.parametrize(("frames", "end"), [(12, 0.4), (30, 1.5)], ids=["stopped", "whole"])
def test_sound_ends_with_the_picture_unless_it_outlasts_the_source(name, sound, frames, end):
    path = clip(name, 30, sound=sound, seconds=1.5)
    times, heard = copy(path, frames)
    assert len(times) == frames and heard[-1][0] == pytest.approx(end, abs=0.05)


def test_the_finished_file_is_an_ordinary_mp4_with_every_time_kept():
    stamps = np.random.default_rng(0).integers(1, 900, 30).cumsum()
    times, _ = copy(film("a.mp4", stamps.tolist(), Fraction(1, 1000)))
    assert times == pytest.approx((stamps - stamps[0]) / 1000)
    content = Path("copy.mp4").read_bytes()
    assert b"moof" not in content and content.index(b"moov") < content.index(b"mdat")


def test_a_video_may_have_the_longest_name():
    [frame], path = read(clip("a.mp4", 1, sound="aac")), Path("n" * 251 + ".mp4")
    writer = VideoWriter(path, frame)
    writer.write(frame.picture.canvas(), frame)
    writer.close()
    assert b"moof" not in path.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and limits")
@pytest.mark.parametrize("ending", ["kill", "full"])
def test_a_video_outlives_a_killed_process_and_a_full_disk(ending):
    program = """
import os, resource, signal, sys
from pathlib import Path
from multibox.core.errors import MultiboxError
from multibox.media.video import VideoReader
from multibox.media.video.writer import VideoWriter

with VideoReader(Path("a.mp4")) as video:
    frames = list(video)
writer = VideoWriter(Path("copy.mp4"), frames[0])
try:
    for frame in frames:
        writer.write(frame.picture.canvas(), frame)
        if frame.number == 110 and sys.argv[1] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if frame.number == 110:
            resource.setrlimit(resource.RLIMIT_FSIZE, [os.path.getsize("copy.mp4") + 5000] * 2)
except MultiboxError as error:
    print(error)
writer.close()
"""
    clip("a.mp4", 150, sound="aac")
    outcome = python("-c", program, ending)
    assert outcome.returncode == (-signal.SIGKILL if ending == "kill" else 0), outcome.stderr
    assert ending == "kill" or outcome.stdout.startswith("copy.mp4: cannot write it")
    assert len(facts("copy.mp4")[0]) >= 80
    with av.open("copy.mp4") as video:
        assert list(video.decode(audio=0))[-1].time > 2.5


def test_a_title_that_is_not_utf_8_does_no_harm():
    path = clip("a.mkv", 3)
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert len(read(path)) == 3


@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
def test_a_transport_stream_that_ends_within_a_packet_is_cut_short(name):
    path = clip(name, 20)
    assert read(path)[-1].whole
    with pytest.raises(MultiboxError, match="cut short"):
        read(write(name, path.read_bytes()[:-1000]))


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.ts", "a.mp4"])
def test_a_video_with_a_hole_is_not_whole(name, caplog):
    content = bytearray(clip(name).read_bytes())
    assert read(name)[-1].whole and not caplog.messages
    middle = len(content) // 2
    content[middle : middle + 12_000] = bytes(12_000)
    assert not read(write(name, bytes(content)))[-1].whole and "damaged" in caplog.text


@pytest.mark.parametrize(("name", "sound"), [("a.mp4", "aac"), ("a.mkv", "pcm_s16le")])
def test_sound_stays_in_step_to_three_samples(name, sound):
    def heard(path):
        with av.open(str(path)) as video:
            frames = [frame for frame in video.decode(audio=0) if frame.time >= 0]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(float)
        return samples[5000 - round(frames[0].time * 48_000) :][:5000]

    times, _ = copy(path := clip(name, 30, sound=sound))
    assert times[0] == 0 and np.corrcoef(heard(path), heard("copy.mp4"))[0, 1] > np.cos(0.3)


def encoded(name, codec, frames, options=None, **settings):
    with av.open(name, "w") as out:
        stream = out.add_stream(codec, 25, options)
        size = {"width": frames[0].width, "height": frames[0].height}
        for key, value in (size | {"pix_fmt": frames[0].format.name} | settings).items():
            setattr(stream.codec_context, key, value)
        for pts, frame in enumerate(frames):
            frame.pts = pts
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
    return name


@pytest.mark.parametrize(("aspect", "shape"), [(2, (48, 128)), (Fraction(8, 9), (54, 64))])
def test_pixels_come_out_square(aspect, shape):
    frames = [
        av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8)).reformat(format="yuv420p")
    ]
    path = encoded("a.mp4", "libx264", frames, sample_aspect_ratio=Fraction(aspect))
    assert read(path)[0].pixels.shape[:2] == shape
    copy(path)
    assert read("copy.mp4")[0].pixels.shape[:2] == shape


def test_interlaced_video_loses_its_combs_and_keeps_its_times():
    frames = []
    for number in range(6):
        woven = np.zeros((48, 160, 3), np.uint8)
        for field in (0, 1):
            woven[field::2, 20 * number + 10 * field :][:, :10] = 255
        frames.append(av.VideoFrame.from_ndarray(woven).reformat(format="yuv420p"))
    path = encoded("a.mkv", "libx264", frames, {"x264-params": "tff=1", "crf": "10"})
    shown = read(path)
    assert [frame.pts for frame in shown] == list(range(0, 240, 40)) and shown[-1].whole
    for frame in shown[1:-1]:
        assert np.abs(np.diff(frame.pixels[8:-8].astype(int), axis=0)).max() < 40


def test_hdr_is_brought_to_srgb():
    # BT.2408 puts HLG's white at 75%. The red is (215, 60, 40) in sRGB, by BT.2100 and BT.2087.
    linear = ((np.array([215, 60, 40]) / 255 + 0.055) / 1.055) ** 2.4
    wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]] @ linear
    scene = wide * 0.203 / (wide @ [0.2627, 0.678, 0.0593] * 0.203) ** (0.2 / 1.2)
    curve = 0.17883 * np.log(np.maximum(12 * scene - 0.28467, 1e-9)) + 0.55991
    pixels = np.full((16, 64, 3), 0.75)
    pixels[:, 32:48], pixels[:, 48:] = 0.85, 1
    pixels[:, :16] = np.where(scene <= 1 / 12, np.sqrt(3 * scene), curve)
    frame = av.VideoFrame.from_ndarray((pixels * 65535).astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace="bt2020", dst_color_range="MPEG")
    frame.color_trc, frame.color_primaries = 18, 9
    tags = {"colorspace": 9, "color_trc": 18, "color_primaries": 9, "color_range": 1}
    [shown] = read(encoded("a.mkv", "ffv1", [frame], **tags))
    assert np.abs(shown.pixels[8, 4].astype(int) - (215, 60, 40)).max() < 25
    white, sky, sun = shown.pixels[8, [24, 40, 56], 1].astype(int)
    assert 205 < white < sky - 10 < sun - 20


def test_deep_grey_video_is_stretched_as_a_picture_is():
    ramp = np.tile(np.arange(256), (16, 1))
    frame = av.VideoFrame.from_ndarray((29_000 + 2 * ramp).astype(np.uint16), "gray16le")
    [shown] = read(encoded("a.mkv", "ffv1", [frame]))
    assert np.array_equal(shown.pixels, np.dstack([ramp] * 3))


def test_a_video_is_known_by_its_content(cli):
    Path("card").mkdir()
    for name, made in {"a.MOD": "a.mpg", "b.rec": "b.ts", "c": "c.h264"}.items():
        clip(made, 20, "mpeg2video" if "mpg" in made else "libx264").rename(f"card/{name}")
    write("card/list.play", "ffconcat version 1.0\nfile b.rec\n"), write("card/notes.nfo", "text")
    code, out, err = cli("detect", "card", "-m", TINY_MODEL.with_suffix(".onnx"), "--json")
    read_from = Counter(Path(json.loads(line)["source"]).name for line in out.splitlines())
    assert (code, read_from) == (0, {"a.MOD": 20, "b.rec": 20, "c": 20})
    assert ".play (1), .nfo (1)" in err
