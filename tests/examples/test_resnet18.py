import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from examples import resnet18
from tests.support import ROOT, assert_close


def run_example(*arguments):
    command = [sys.executable, "examples/resnet18.py", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def photo():
    """A portrait of Grace Hopper in naval uniform."""
    return pytest.importorskip("matplotlib.cbook").get_sample_data("grace_hopper.jpg", asfileobj=False)


def test_folding_a_batch_norm():
    parts = {"weight": 6, "bias": 1, "running_mean": 5, "running_var": 4 - resnet18.BATCH_NORM_EPS}
    weights = {f"norm.{name}": np.array([value]) for name, value in parts.items()}
    taps, bias = resnet18.fold_batch_norm({**weights, "conv.weight": np.full((1, 1, 1, 1), 7)}, "conv", "norm")
    assert (taps.item(), bias.item()) == (21, -14)


def test_a_missing_image_or_a_wrong_model_gives_one_line(photo, tmp_path):
    save_file({"other": np.ones(1, np.float32)}, tmp_path / "model.safetensors")
    for image, message in ((tmp_path / "none.jpg", "none.jpg"), (photo, "expected a ResNet-18")):
        result = run_example(image, "--model", tmp_path)
        assert result.returncode == 1
        assert message in result.stderr
        assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_logits_match_pytorch(queue, photo):
    torch = pytest.importorskip("torch")
    from benchmarks import resnet18_peer

    weights, image = resnet18.load_weights(), resnet18.load_image(photo)
    images = np.concatenate([image, image[:, :, ::-1]])
    expected = resnet18_peer.resnet18(weights, folded=False)(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    model = resnet18.ResNet18(queue, weights)
    assert_close(model(model.upload(image)), expected[:1], 1e-4)
    assert_close(model(model.upload(images)), expected, 1e-4)


@pytest.mark.slow
def test_the_command_names_what_the_photo_shows(photo, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_text("\n".join("military uniform" if index == 652 else "other" for index in range(1000)))
    result = run_example(photo, "--labels", labels)
    assert result.returncode == 0, result.stderr
    assert "class 652  military uniform" in result.stdout
