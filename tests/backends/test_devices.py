"""The `device` setting, as far as a machine without a GPU can test it."""

import json
from pathlib import Path

import pytest
from support import TOY, has_a_gpu

ONE_RUNG = ("--config", TOY, "--only", "rollout")


@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
@pytest.mark.nightly_except("torch")
def test_an_absent_gpu_is_an_error(rlparity, monkeypatch, backend):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    finished = rlparity("check", "numpy", backend, *ONE_RUNG, "--set-b", "device=cuda")
    assert finished.status == 2
    assert "cannot honour device = cuda" in finished.err
    assert "finds no GPU" in finished.err


def test_a_learner_that_knows_no_devices_does_not_pass_as_if_on_a_gpu(rlparity):
    finished = rlparity("check", "numpy", "numpy", *ONE_RUNG, "--set-b", "device=cuda")
    assert finished.status == 2
    assert "runs on the CPU only" in finished.err


@pytest.mark.parametrize(("device", "tf32"), [("cuda", "0"), ("cuda-tf32", "1")])
def test_each_side_sees_its_own_device_and_tf32_only_if_asked(rlparity, monkeypatch, device, tf32):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    Path("port.py").write_text(
        "import json, os, pathlib\n"
        "from unruly import NumpyLearner\n"
        "class Learner(NumpyLearner):\n"
        "    devices = ('cpu', 'cuda')\n"
        "    def __init__(self, spec):\n"
        "        super().__init__(spec)\n"
        "        seen = [os.environ.get(name) for name in ('CUDA_VISIBLE_DEVICES', 'NVIDIA_TF32_OVERRIDE')]\n"
        "        pathlib.Path(spec.device).write_text(json.dumps(seen))\n"
    )
    sides = ("port.py:Learner", "port.py:Learner", "--set-b", f"device={device}")
    assert rlparity("check", *sides, *ONE_RUNG, "--jobs", "1").status == 0
    assert json.loads(Path("cpu").read_text())[0] == "-1"
    assert json.loads(Path("cuda").read_text()) == ["3", tf32]


@has_a_gpu
def test_torch_on_a_gpu_agrees_with_the_reference(rlparity):
    rungs = ("--config", TOY, "--only", "structure,update,rollout")
    assert rlparity("check", "numpy", "torch", *rungs, "--set-b", "device=cuda").status == 0


def test_a_difference_under_tf32_says_that_it_is_on(rlparity):
    Path("port.py").write_text(
        "from unruly import NumpyLearner\n"
        "class Learner(NumpyLearner):\n"
        "    devices = ('cpu', 'cuda')\n"
        "    def act(self, *given, **named):\n"
        "        return super().act(*given, **named).round(3)\n"
    )
    finished = rlparity("check", "numpy", "port.py:Learner", *ONE_RUNG, "--set-b", "device=cuda-tf32")
    assert (finished.status, "TF32 is on" in finished.out) == (1, True)
