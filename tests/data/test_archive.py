import shutil
import stat
import zipfile
from pathlib import Path

import pytest
from helpers import boxes_of, picture, voc_xml

from multibox import MultiboxError, load_dataset
from multibox.data.reading import archive
from multibox.data.splits import fingerprint

CAT = ("cat", 10, 20, 50, 60)


def pack(*extra, name="cat", folder="set/", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("set.zip", "w", method) as out:
        out.writestr(f"{folder}a.jpg", picture("a.jpg").read_bytes())
        out.writestr(f"{folder}a.xml", voc_xml((name, 11, 21, 50, 60)))
        for entry, content in extra:
            out.writestr(entry, content)
    return Path("set.zip")


@pytest.mark.parametrize("folder", ["", "set/", "set\\inner\\", "猫/"])
def test_a_zip_loads_as_its_folder_would(folder):
    dataset = load_dataset(pack(("__MACOSX/._a.xml", "x"), folder=folder))
    assert (boxes_of(dataset), dataset.problems) == ({"a.jpg": [CAT]}, [])
    assert dataset.source == Path("set.zip")
    assert dataset.samples[0].image.is_relative_to(Path("cache").resolve())


def test_it_opens_the_same_after_the_cache_is_damaged_or_cleared():
    first = load_dataset(pack())
    for damage in (first.samples[0].image.unlink, lambda: shutil.rmtree("cache")):
        damage()
        again = load_dataset(first.source, format=first.format)
        assert again.samples[0].image == first.samples[0].image
        assert fingerprint(again.samples) == fingerprint(first.samples)


def test_a_changed_zip_gives_no_stale_labels():
    assert [load_dataset(pack(name=name)).classes for name in ("cat", "dog")] == [["cat"], ["dog"]]


@pytest.mark.parametrize("entry", ["../out.txt", "set/../../out.txt", "..\\out.txt", "{}/out.txt"])
def test_nothing_is_written_outside(entry, tmp_path):
    with pytest.raises(MultiboxError, match=r"set\.zip: .*outside"):
        load_dataset(pack((entry.format(tmp_path), "x")))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "set.zip"]


def test_a_link_becomes_a_plain_file(tmp_path):
    link = zipfile.ZipInfo("set/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    unpacked = load_dataset(pack((link, str(tmp_path)))).samples[0].image.with_name("link")
    assert unpacked.is_file() and not unpacked.is_symlink()


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 2), ("GROWTH_ALLOWANCE", 1 << 20)])
def test_limits_are_checked_before_anything_is_unpacked(limit, value, monkeypatch):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(MultiboxError, match=r"set\.zip: .*limit"):
        load_dataset(pack(("zeros", bytes(1 << 21))))
    assert not Path("cache").exists()


def test_zips_that_cannot_be_used():
    with pytest.raises(MultiboxError, match="other than deflate"):
        load_dataset(pack(method=zipfile.ZIP_BZIP2))
    Path("set.zip").write_bytes(pack().read_bytes()[:-30])
    with pytest.raises(MultiboxError, match=r"set\.zip: damaged zip"):
        load_dataset("set.zip")
    with pytest.raises(MultiboxError, match=r"set\.zip may hold some\. Name it"):
        load_dataset(".")


def test_a_changed_zip_leaves_one_copy():
    first = load_dataset(pack(("set/old/b.txt", "x"))).samples[0].image
    unpacked_at = first.stat().st_mtime_ns
    load_dataset(pack(name="dog"))
    assert sorted(path.name for path in Path("cache").rglob("*.[jxt][pmx][glt]")) == [
        "a.jpg",
        "a.xml",
    ]
    assert first.stat().st_mtime_ns == unpacked_at and not first.with_name("old").exists()
