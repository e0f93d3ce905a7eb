"""Runs each page's examples in a directory of its own.

A block whose first line is a comment holding a path is a file to write. Other `sh` and `python` blocks
are run, in order. A `console` block needs a GPU, a cluster or an installation, so only its
options are checked.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from kernelsweep.cli import COMMANDS, create_application
from kernelsweep.core.files import SHIPPED_DIRECTORY

PAGES = [SHIPPED_DIRECTORY / "README.md", *sorted((SHIPPED_DIRECTORY / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"(?:#|//) ([\w./-]+\.\w+)\n")
RUNNERS = {"sh": ["bash", "-e", "-c"], "python": [sys.executable, "-c"]}


def get_page_name(page):
    return str(page.relative_to(SHIPPED_DIRECTORY))


def has_runnable_block(page):
    return any(
        language in RUNNERS and not FILE.match(text) for language, text in BLOCK.findall(page.read_text())
    )


@pytest.mark.parametrize("page", [page for page in PAGES if has_runnable_block(page)], ids=get_page_name)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    for directory in ("kernels", "config"):
        shutil.copytree(SHIPPED_DIRECTORY / directory, tmp_path / directory)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in BLOCK.findall(page.read_text()):
        if file := FILE.match(text):
            (tmp_path / file[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file[1]).write_text(text)
        elif language in RUNNERS:
            command = [*RUNNERS[language], text]
            completed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert completed.returncode == 0, f"{text}\n{completed.stdout}\n{completed.stderr}"


@pytest.mark.parametrize("command", COMMANDS)
def test_console_examples_use_existing_options(command):
    parameters = typer.main.get_command(create_application()).commands[command].params
    known = {option for parameter in parameters for option in (*parameter.opts, *parameter.secondary_opts)}
    lines = [
        line
        for page in PAGES
        for line in re.findall(rf"(?:^|`)kernelsweep {command}\b([^`#\n]*)", page.read_text(), re.MULTILINE)
    ]
    assert lines, f"no page shows `kernelsweep {command}`"
    used = {option for line in lines for option in re.findall(r"--[\w-]+", line.partition(" -- ")[0])}
    assert used <= known | {"--help"}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_resolve(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [get_page_name(page) for page in PAGES[1:] if f"({get_page_name(page)})" not in readme] == []
