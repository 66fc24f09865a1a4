"""The manual's examples do what it says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES, ROOT


@pytest.mark.parametrize(
    "page", ["compare-two-scripts.md", pytest.param("check-your-port.md", marks=pytest.mark.nightly)]
)
def test_every_command_of_a_guide_prints_what_it_shows(tmp_path, monkeypatch, page):
    guide = (ROOT / "docs" / page).read_text()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONPATH")
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    for name, text in re.findall(r'```python title="(.*?)"\n(.*?)```', guide, re.DOTALL):
        (tmp_path / name).write_text(text)
    steps = "".join(re.findall(r"```console\n(.*?)```", guide, re.DOTALL)).split("$ ")[1:]
    assert len(steps) == guide.count("\n$ ") > 0
    for command, *shown in map(str.splitlines, steps):
        finished = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        diverges = any(line.startswith("verdict: diverged") for line in shown)
        assert finished.returncode == diverges, finished.stdout + finished.stderr
        patterns = [re.escape(line).replace(re.escape("..."), ".*") + "$" for line in shown]
        pytest.LineMatcher(finished.stdout.splitlines()).re_match_lines(patterns)


def test_the_adapter_in_the_manual_is_correct(rlparity):
    adapter = FIXTURES / "examples" / "torch_adapter.py"
    assert adapter.read_text() in (ROOT / "docs" / "learners.md").read_text()
    assert rlparity("check", "numpy", f"{adapter}:Learner", "--only", "structure,update,rollout").status == 0
