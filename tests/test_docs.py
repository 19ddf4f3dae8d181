"""Every python and sh block of the manual runs, in order. Those that need a user's own files are `console`."""

import os
import re
import subprocess
import sys
from functools import cache

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STAND_IN = re.compile(r"^```python simulated\n(.*?)^```", re.MULTILINE | re.DOTALL)
UNRELEASED = "## Unreleased"
# The changelog's upgrade steps since the latest release, as they apply to its examples.
UPGRADE_STEPS = {}
# The tutorials have tests of their own, which also check their findings.
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text()) and not page.name.startswith("tutorial")]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_examples(page.read_text(), tmp_path)


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)


@cache
def latest_release():
    """The commit before the changelog's next section was opened."""
    if UNRELEASED not in (ROOT / "CHANGELOG.md").read_text():
        return "HEAD"
    return git("log", "-1", "--format=%P", f"-S{UNRELEASED}", "--", "CHANGELOG.md").stdout.strip() or "unknown"


def released_pages():
    found = git("grep", "-lE", "^```(python|sh)$", latest_release(), "--", "README.md", "docs").stdout
    # Without the release's history, the one test then fails.
    return [line.partition(":")[2] for line in found.splitlines()] or ["README.md"]


@pytest.mark.versions
@pytest.mark.parametrize("page", released_pages())
def test_the_examples_of_the_latest_release_still_run(page, tmp_path):
    text = git("show", f"{latest_release()}:{page}").stdout
    assert BLOCK.search(text)
    for old, new in UPGRADE_STEPS.items():
        assert old in (ROOT / "CHANGELOG.md").read_text()
        text = text.replace(old, new)
    # A tutorial's stand-in for the user's files comes last on its page.
    stand_ins = "".join(f"```python\n{code}```\n" for code in STAND_IN.findall(text))
    run_examples(stand_ins + text, tmp_path)


def run_examples(text, tmp_path):
    script = ["import subprocess"]
    for language, code in BLOCK.findall(text):
        script.append(code if language == "python" else f"subprocess.run(['bash', '-euc', {code!r}], check=True)")
    environment = os.environ | {"LITTORAL_HOME": str(tmp_path / "home")}
    command = [sys.executable, "-c", "\n".join(script)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?://|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
