"""Lightning's `Trainer` and `Fabric`, with no variable set."""

import lightning
import pytest
import torch
from torch import nn

from tests.support import run_python
from tests.torch.support import assert_same
from tests.torch.test_quantize import network

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:.*does not have many workers", "ignore:.*exists and is not empty")


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network, self.seen = network(), set()

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.randn(10, 64, generator=torch.Generator().manual_seed(1)), 5)

    def training_step(self, x):
        y = self.network(x)
        self.seen.add((y.device.type, y.dtype))
        self.log("loss", loss := nn.functional.mse_loss(y, x[:, :32]))
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def fitted(folder, epochs=2, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(default_root_dir=folder, max_epochs=epochs, **quiet, **options)
    trainer.fit(model := Regression(), ckpt_path=checkpoint)
    return model, trainer.checkpoint_callback.best_model_path


@pytest.mark.parametrize("options", [{}, {"accelerator": "opencl", "devices": [0]}])
def test_it_trains_on_the_device_as_on_the_cpu(options, tmp_path):
    (ours, _), (on_cpu, _) = fitted(tmp_path, **options), fitted(tmp_path, accelerator="cpu")
    assert (ours.seen, on_cpu.seen) == ({("opencl", torch.float32)}, {("cpu", torch.float32)})
    assert_same(ours.state_dict(), on_cpu.state_dict(), 1e-3)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [
        ("bf16-mixed", torch.bfloat16),
        pytest.param("16-mixed", torch.float16, marks=slow),
        pytest.param("bf16-true", torch.bfloat16, marks=slow),
    ],
)
def test_a_resume_in_16_bits_ends_as_the_whole_run(precision, dtype, tmp_path):
    (whole, _), (half, checkpoint) = (fitted(tmp_path / str(n), n, precision=precision) for n in (4, 2))
    resumed, _ = fitted(tmp_path, 4, checkpoint, precision=precision)
    assert whole.seen == {("opencl", dtype)} and not whole.network[0].weight.equal(half.network[0].weight)
    assert_same(resumed.state_dict(), whole.state_dict(), 0)
    loaded = Regression.load_from_checkpoint(checkpoint)
    assert_same(loaded.to(half.dtype).state_dict(), half.state_dict(), 0)


def test_fabric():
    fabric, model = lightning.Fabric(precision="bf16-mixed"), network()
    model[0].register_forward_hook(lambda layer, inputs, y: seen.append(y.dtype))
    seen = []
    fabric.backward(fabric.setup(model)(fabric.to_device(torch.randn(5, 64))).sum())
    assert seen == [torch.bfloat16] and model[0].weight.grad.device.type == "opencl"


@pytest.mark.parametrize(("devices", "message"), [(99, "no device opencl:98"), ("0,0", "different indexes")])
def test_bad_devices_are_named(devices, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        lightning.Trainer(accelerator="opencl", devices=devices)


@slow
@pytest.mark.parametrize("imports", ["clkern.torch, pytorch_lightning as pl", "lightning as pl, clkern.torch"])
def test_the_order_of_imports_and_the_packages_name_do_not_matter(imports):
    done = run_python(f"import {imports}; print(pl.Trainer(logger=False).strategy.root_device)")
    assert done.stdout.strip() == "opencl:0", done.stderr
