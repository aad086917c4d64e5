import json
import shlex
import sys

import pytest
from helpers import python, write

from multibox.core.errors import MultiboxError, needs_extra, shell_words


@pytest.mark.parametrize(
    ("word", "posix", "windows"),
    [
        ("runs/cells", "runs/cells", "runs/cells"),
        ("C:\\runs\\cells", "'C:\\runs\\cells'", "C:\\runs\\cells"),
        ("my photos\\", "'my photos\\'", '"my photos\\\\"'),
        ("R&D", "'R&D'", '"R&D"'),
        ("cat=0.2,dog=0.5", "cat=0.2,dog=0.5", '"cat=0.2,dog=0.5"'),
        ('6" nail', "'6\" nail'", '"6"" nail"'),
        ("", "''", '""'),
    ],
)
def test_commands_are_quoted_for_the_platform(monkeypatch, word, posix, windows):
    for platform, expected in [("linux", posix), ("win32", windows)]:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            command = shell_words("multibox", word, 5)
        assert command == f"multibox {expected} 5"


def test_a_missing_extra_is_installed_from_where_multibox_came(monkeypatch, tmp_path):
    clone, git = tmp_path / "my clone", {"vcs": "git", "commit_id": "abc"}
    clone.mkdir()
    write("multibox-1.dist-info/METADATA", "Name: multibox\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    for origin, wanted in [
        ({"url": clone.as_uri(), "dir_info": {}}, [f"{clone}[serve]"]),
        ({"url": clone.as_uri(), "dir_info": {"editable": True}}, ["-e", f"{clone}[serve]"]),
        ({"url": "ssh://h/m", "vcs_info": git}, ["multibox[serve] @ git+ssh://h/m@abc"]),
        ({"url": (tmp_path / "deleted").as_uri(), "dir_info": {}}, [".[serve]"]),
        ({}, [".[serve]"]),
    ]:
        write("multibox-1.dist-info/direct_url.json", json.dumps(origin))
        with pytest.raises(MultiboxError) as caught, needs_extra("serve", "Serving", {"absent"}):
            import absent  # noqa: F401
        message, _, command = str(caught.value).partition(": ")
        assert shlex.split(command) == [sys.executable, "-m", "pip", "install", *wanted]
        assert ("In a clone" in message) == (wanted == [".[serve]"])


def test_objects_are_collected_at_exit_once_torch_is_loaded():
    """Triton, which torch imports, reports every object that is left as a leak."""
    program = (
        "import sys, types; sys.modules['torch'] = torch = types.ModuleType('torch');"
        "torch.left = type('Left', (), {'__del__': lambda _, say=print: say('collected')})();"
        "torch.left.circle = torch.left; del torch; import multibox.__main__"
    )
    done = python("-c", program, "--version")
    assert done.stdout.endswith("collected\n")
