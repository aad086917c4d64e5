import re
from pathlib import Path

import multibox


def test_type_checkers_see_the_names_that_are_exported():
    source = Path(multibox.__file__).read_text()
    imported = re.findall(r"from (multibox\S+) import (\w+) as", source)
    assert sorted(name for _, name in imported) == multibox.__all__
    for module, name in imported:
        assert getattr(getattr(multibox, name), "__module__", module) == module


def test_the_manual_lists_every_name():
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    assert [name for name in multibox.__all__ if not re.search(rf"`{name}[`(]", manual)] == []
