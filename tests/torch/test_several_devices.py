"""PoCL lists two devices if it is told to before it starts, so these tests run in other processes."""

import pytest

from clkern.device import POCL
from tests.support import run_python


@pytest.fixture
def with_two(queue):
    if queue.device.platform.name != POCL:
        pytest.skip("only PoCL can be told to list two devices")

    def run(code):
        done = run_python(code, timeout=900, POCL_DEVICES="pthread pthread", POCL_CPU_MAX_CU_COUNT=2)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_two_devices(with_two):
    with_two("import pytest; raise SystemExit(pytest.main(['-q', 'tests/torch/two_devices.py']))")


def test_one_device_does_not_pay_for_the_others(with_two):
    with_two("""
        import io, torch, clkern.torch
        from clkern.runtime.devices.probe import _known as probed

        torch.manual_seed(0)
        model = torch.nn.Linear(4, 4).to("opencl")
        model(torch.ones(4, 4, device="opencl")).sum().backward()
        torch.optim.SGD(model.parameters(), 0.01).step()
        torch.save(model.state_dict(), file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()))
        assert torch.accelerator.is_available() and len(probed) == 1
        assert torch.opencl.device_count() >= 2 and len(probed) >= 2
    """)


def test_a_device_that_fails_its_probe_has_no_index(with_two):
    with_two("""
        import torch, clkern as ck, clkern.torch
        from clkern.runtime.devices import listing

        def refuse(device):
            raise ck.UnsupportedError("it builds nothing")

        ck.default_queue()
        listing.probe = refuse
        assert len(listing.list_devices()) > torch.opencl.device_count() == 1
    """)
