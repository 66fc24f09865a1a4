"""The verdicts of `diff`, through the command, the function and the fixture."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from playwright.sync_api import sync_playwright
from script_faults import SCRIPTS, command, edited, planted

import rlparity

CLEAN = command("dqn_torch", "--steps", 600)
MARKUP = "<img src=x onerror=alert(1)> &amp; {{ 7 }}"


def test_a_script_agrees_with_itself_on_another_seed_in_a_python_without_rlparity(rlparity, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "frameworks.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "rlparity.py").write_text("raise ImportError('not installed here')")
    other = f"PYTHONPATH={SCRIPTS} env/bin/python -u -m dqn_torch --seed 1 --steps 600"
    finished = rlparity("diff", CLEAN, other, "--allow", "tau", "--json")
    result = finished.json
    assert (finished.status, result["verdict"], result["findings"]) == (0, "equivalent", [])
    assert result["compared"] == {
        "updates": 100,
        "steps": 600,
        "whole_run": True,
        "weights": 1,
        "not_exercised": [],
    }
    assert result["a"]["devices"] == ["cpu"]
    assert result["notes"] == ["--allow tau was not needed"]
    assert result["a"]["recipe"]["losses"] == result["b"]["recipe"]["losses"]
    assert "b in lockstep" in finished.err
    (file,) = tmp_path.glob("rlparity-out/diff-dqn_torch-*-dqn_torch-*/result.json")
    assert json.loads(file.read_text()) == result


@pytest.mark.nightly
def test_a_vector_environment_agrees_with_a_single_one(tmp_path):
    vector = 'envs = gym.vector.SyncVectorEnv([lambda: env], autoreset_mode="SameStep")\nenv.action_space'
    step = """(latest,), (reward,), (terminated,), (truncated,), info = envs.step([action])
    next_state = info["final_obs"][0] if terminated or truncated else latest"""
    script = edited(
        "dqn_torch",
        tmp_path,
        ("env.action_space.seed", f"{vector}.seed"),
        ("state, _ = env.reset(", "(state,), _ = envs.reset("),
        ("next_state, reward, terminated, truncated, _ = env.step(action)", step),
        ("env.reset()[0] if terminated or truncated else next_state", "latest"),
    )
    result = rlparity.diff(CLEAN, command(script, "--steps", 600), out=tmp_path)
    assert result.verdict == "equivalent", result.text


@pytest.mark.nightly
def test_scripts_that_never_ran_in_lockstep_are_not_equivalent(rlparity, tmp_path):
    finished = rlparity("diff", CLEAN, command(planted(tmp_path, "batch-size")), "--allow", "batch-size")
    assert finished.status == 3
    assert "allowed  batch-size" in finished.out
    assert "Only the two recipes were compared." in finished.out


def test_a_matrix_outside_the_layers_is_not_passed_over(tmp_path):
    script = edited(
        "dqn_torch",
        tmp_path,
        ("        self.last =", "        self.gain = nn.Parameter(torch.eye(2))\n        self.last ="),
        ("return self.last(hidden)", "return (self.last(hidden)[..., None] * self.gain).sum(-2)"),
    )
    result = rlparity.diff(command(script), command(script), out=tmp_path)
    assert (result.verdict, result.findings) == ("inconclusive", ())
    assert "does not understand, Network" in result.text


@pytest.mark.nightly
def test_a_script_that_does_not_repeat_itself_is_not_called_diverged(tmp_path):
    jitter = "import os\n    reward = reward + torch.tensor(list(os.urandom(BATCH_SIZE))) / 255\n    "
    script = edited("dqn_torch", tmp_path, ("with torch.no_grad():", jitter + "with torch.no_grad():"))
    result = rlparity.diff(CLEAN, command(script), out=tmp_path)
    assert (result.verdict, result.findings) == ("inconclusive", ())
    assert "b does not repeat itself" in result.text


def test_the_fixture_fails_with_the_message_and_no_traceback(tmp_path):
    (tmp_path / "test_port.py").write_text(
        f"def test_port(rlparity_diff):\n    rlparity_diff({CLEAN!r}, '{sys.executable} missing.py')"
    )
    finished = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 1
    assert "there is no script missing.py" in finished.stdout
    assert "RlparityError" not in finished.stdout


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.mark.nightly
def test_the_report_shows_the_lines_and_marks_the_layer(tmp_path, page):
    changed = f"hidden = torch.tanh(self.second(hidden))  # {MARKUP}"
    script = edited("dqn_torch", tmp_path, ("hidden = F.relu(self.second(hidden))", changed))
    script = script.rename(tmp_path / f"{MARKUP}.py")
    result = rlparity.diff(CLEAN, command(script), out=tmp_path / "out")
    (finding,) = result.findings
    line = 1 + script.read_text().splitlines().index(f"        {changed}")
    assert (finding.stage, finding.cause) == ("forward", "hidden-activation")
    assert finding.origin["b"] == {"at": f"{script}:{line}", "code": "torch.tanh(self.second(hidden))"}
    assert finding.where["b"][:2] == [f"{script}:{line}"] * 2

    page.goto(result.report.as_uri())
    assert page.inner_text("h1") == "Diverged"
    assert "hidden-activation" in page.locator(".lead").first.inner_text()
    assert any(changed in text for text in page.locator(".source .named").all_inner_texts())
    assert page.locator(".source u").last.inner_text() == finding.origin["b"]["code"]
    assert "hidden-activation" in page.inner_text("#findings")
    heights = page.eval_on_selector_all(".source span", "lines => lines.map(line => line.offsetHeight)")
    assert max(heights) < 2 * min(heights)
    assert page.locator("img").count() == 0
    assert page.locator("#networks .layer.marked").count() == 2
    assert "0.99" in page.inner_text("#recipe")
    assert "full buffer" in page.inner_text("#not-compared")
    assert shlex.split(page.inner_text("#command")) == ["rlparity", "diff", CLEAN, command(script)]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
