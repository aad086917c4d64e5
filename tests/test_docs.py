"""Runs the manual's examples, in a folder that holds the files which they name."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from helpers import film, shapes_dataset

from multibox.cli.main import app
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.workflows.train import _run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def _files(_own_folder, monkeypatch):
    shapes_dataset(Path("cells"), train=8, val=4)
    Path("photos").mkdir()
    for name in ("street.jpg", "photos/one.jpg"):
        shutil.copy(SAMPLE_PHOTO, name)
    film("clip.mp4")
    short = {"epochs": 1, "seconds": None, "size": (96, 64)}
    monkeypatch.setattr(
        "multibox.workflows.train._run",
        lambda data, options, *rest: _run(data, replace(options, **short), *rest),
    )


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, cli, shapes_run):
    text, names = page.read_text(encoding="utf-8"), {}
    if not re.search(r"^multibox train cells(?!.*--out)", text, re.MULTILINE):
        shutil.copytree(shapes_run, "runs/cells")
    if page.name == "tutorial.md":  # Its draft is made in the browser.
        shapes_dataset(Path("draft"), names=("cat", "dog"), train=8, val=4)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"(?:^|-m )multibox (.*)", block, re.MULTILINE):
            command, *arguments = shlex.split(line, comments=True)
            if language == "sh":
                code, _, err = cli(command, *arguments)
                assert code == 0, err
            else:
                typer.main.get_command(app).commands[command].make_context(command, arguments)
    for link, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for source in re.findall(r"`((?:\w+/)+\w+\.py)`", text):
        assert (ROOT / "src/multibox" / source).exists() or (ROOT / source).exists()


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r".*\.venv/bin/pytest", PAGES[0].read_text(encoding="utf-8"))
    assert command in (ROOT / ".ci/run").read_text()
