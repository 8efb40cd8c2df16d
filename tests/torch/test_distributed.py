"""`torch.distributed` with gloo, between two processes of this machine."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support import ROOT


def test_two_processes(tmp_path):
    """They meet through a file and talk on the loopback address. Under PoCL, each has a device of its own."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "POCL_DEVICES": "pthread pthread"}

    def run(rank):
        command = [sys.executable, "-m", "tests.torch.two_processes", str(rank), tmp_path]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=900)

    with ThreadPoolExecutor(2) as threads:
        both = [*threads.map(run, (0, 1))]
    assert [done.returncode for done in both] == [0, 0], "\n".join(done.stdout + done.stderr for done in both)
    assert all("checkpoints agrees" in done.stdout for done in both)
