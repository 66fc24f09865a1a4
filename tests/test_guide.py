"""The manual's examples do what it says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES, ROOT

from rlparity.core.causes import CAUSES

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    "page",
    ["../README.md", "compare-two-scripts.md", "resumes-and-exports.md", "inspect.md", "check-your-port.md"],
)
@pytest.mark.nightly
def test_every_command_of_a_guide_prints_what_it_shows(tmp_path, monkeypatch, page):
    guide = (DOCS / page).read_text()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONPATH")
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    for name, text in re.findall(r'```python title="(.*?)"\n(.*?)```', guide, re.DOTALL):
        (tmp_path / name).write_text(text)
    steps = "".join(re.findall(r"```console\n(.*?)```", guide, re.DOTALL)).split("$ ")[1:]
    assert len(steps) == guide.count("\n$ ") > 0
    for command, *shown in map(str.splitlines, steps):
        finished = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        diverges = any(re.match(r"verdict: (diverged|\d+ fault)", line) for line in shown)
        assert finished.returncode == diverges, finished.stdout + finished.stderr
        patterns = [re.escape(line).replace(re.escape("..."), ".*") + "$" for line in shown]
        pytest.LineMatcher(finished.stdout.splitlines()).re_match_lines(patterns)


@pytest.mark.nightly
def test_the_adapter_in_the_manual_is_correct(rlparity):
    adapter = FIXTURES / "examples" / "torch_adapter.py"
    assert adapter.read_text() in (DOCS / "learners.md").read_text()
    assert rlparity("check", "numpy", f"{adapter}:Learner", "--only", "structure,update,rollout").status == 0


def test_the_manual_lists_every_cause_under_the_commands_that_name_it():
    sections = (DOCS / "causes.md").read_text().split("\n## ")[1:4]
    listed = {
        cause: named_by
        for section, named_by in zip(sections, [(True, True), (False, True), (True, False)], strict=True)
        for cause in re.findall(r"^\| `(.*?)` \|", section, re.M)
    }
    assert listed == {cause: (bool(ddpg or ppo), diff) for cause, (ddpg, ppo, diff) in CAUSES.items()}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
