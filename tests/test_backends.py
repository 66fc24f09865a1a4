import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize("backend", ["numpy", "torch", "tensorflow"])
def test_a_backends_properties_hold(backend):
    # TensorFlow and a CUDA build of torch can crash in one process.
    command = [sys.executable, ROOT / "tests" / "backend_properties.py", backend]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.stdout == "all hold\n", finished.stderr
