from tests.runtime.macos import OPENCL_1_2
from tests.support import run_python

TRANSFERS = """
import torch, clkern.torch
x = torch.arange(6.0).to("opencl")
x[2:4].copy_(torch.tensor([7.0, 8.0]))
print((x + 1)[1:].cpu().tolist(), x[3].item())
"""


def test_transfers_need_nothing_of_opencl_2():
    done = run_python(OPENCL_1_2 + TRANSFERS)
    assert done.stdout == "[2.0, 8.0, 9.0, 5.0, 6.0] 8.0\n", done.stderr
