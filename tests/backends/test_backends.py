import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["numpy", "torch", "tensorflow"])
@pytest.mark.nightly_except("numpy", "torch")
def test_a_backends_properties_hold(backend):
    # TensorFlow and a CUDA build of torch can crash in one process.
    command = [sys.executable, Path(__file__).with_name("backend_properties.py"), backend]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.stdout == "all hold\n", finished.stderr
