"""The examples in the docs run, page by page, in an empty folder.

A block with a `title` is a file. `python` blocks run in one interpreter and `bash` blocks in a
shell, in their order. Other blocks (`py`, `console`) are fragments, or need other hardware.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def script_of(page):
    steps = []
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            steps.append(f"__import__('pathlib').Path({title!r}).write_text({text!r})")
        elif language == "bash":
            steps.append(f"__import__('subprocess').run(['bash', '-ec', {text!r}], check=True)")
        elif language == "python":
            steps.append(text)
    return "\n".join(steps)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if script_of(p)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "examples.py").write_text(script_of(page))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command, environment = [sys.executable, "examples.py"], os.environ | {"PATH": path}
    done = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
