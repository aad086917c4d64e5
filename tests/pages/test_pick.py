import shlex
from pathlib import Path

import av
import pytest
from PIL import Image

from multibox.inference.tracking.counting import Counting


@pytest.fixture
def clip():
    with av.open("my door.mp4", "w") as out:
        stream = out.add_stream("libx264", 10, width=200, height=100)
        out.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (200, 100), "grey"))))
        out.mux(stream.encode())
    return "my door.mp4"


def test_clicks_give_a_command_that_keeps_the_other_options(cli, clip, show):
    options = ["--classes", "person", "--no-drawings"]
    code, out, _ = cli("track", clip, *options, "--line", "old=20,0,20,100", "--pick")
    assert code == 0
    assert str(Path("runs/pick.html")) in out
    page, name = show("runs/pick.html"), '<b>Jo\'s "door"</b>; $x'

    def click(*points):
        box = page.locator("svg").bounding_box()
        for x, y in points:
            page.locator("svg").click(position={"x": x * box["width"], "y": y * box["height"]})

    click((0.5, 0.008), (0.5, 0.992))
    page.get_by_label("Name").last.fill(name)
    page.get_by_label("a zone").check()
    page.get_by_label("the feet").check()
    click((0.6, 0.5), (0.9, 0.5), (0.9, 0.9), (0.6, 0.5))
    words = shlex.split(page.locator("#command").inner_text())
    assert words[:8] == ["multibox", "track", clip, *options, "--line", "old=0.1,0,0.1,1"]
    assert words[8::2] == ["--line", "--zone", "--anchor"]
    counting = Counting([words[9]], [words[11]], words[13])
    [line], [zone] = counting.lines, counting.zones
    assert (line.name, counting.anchor) == (name, "feet")
    assert sum(line.points + zone.points, ()) == pytest.approx(
        [0.5, 0, 0.5, 1, 0.6, 0.5, 0.9, 0.5, 0.9, 0.9], abs=0.01
    )

    page.get_by_role("button", name="Remove").first.click()
    assert "old=" not in page.locator("#command").inner_text()
