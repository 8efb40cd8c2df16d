"""Every writer of a file that the user names, on every kind of thing that a name can lead to."""

import os
import stat
import threading

import numpy as np
import pytest

import clkern as ck
from clkern.tuner import record_file


@pytest.fixture(params=["weights", "records"])
def save(request, queue):
    if request.param == "records":
        return lambda path: record_file.write(path, {}, [])
    return lambda path: ck.save_weights(path, {"w": ck.to_device(np.ones(100_000, np.float32), queue)})


@pytest.fixture
def size(save, tmp_path_factory):
    save(path := tmp_path_factory.mktemp("plain") / "file")
    return path.stat().st_size


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600), (0o002, 0o664)])
def test_a_new_file_obeys_the_umask_and_an_old_one_keeps_its_mode(save, tmp_path, umask, mode):
    (tmp_path / "old").touch()
    (tmp_path / "old").chmod(0o640)
    before = os.umask(umask)
    try:
        save(tmp_path / "new")
        save(tmp_path / "old")
    finally:
        os.umask(before)
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {"new": mode, "old": 0o640}


def test_a_link_is_followed_whether_or_not_its_file_exists(save, size, tmp_path):
    (tmp_path / "link").symlink_to("file")
    for _ in range(2):
        save(tmp_path / "link")
        assert (tmp_path / "link").is_symlink()
        assert (tmp_path / "file").stat().st_size == size
        (tmp_path / "file").write_text("old")


def test_a_pipe_is_written_through(save, size, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match=r"Nothing reads this pipe.*pipe"):
        save(pipe)
    with open(os.open(pipe, os.O_RDWR), "rb") as source:
        received = []
        reader = threading.Thread(target=lambda: received.append(source.read(size)), daemon=True)
        reader.start()
        save(pipe)
        reader.join(60)
    assert [len(content) for content in received] == [size]
    assert pipe.is_fifo()


def test_a_device_is_written_through(save, tmp_path):
    try:
        os.mknod(device := tmp_path / "null", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        device.write_text("")
    except PermissionError:
        pytest.skip("needs the right to make a device")
    save(device)
    assert device.is_char_device()


def test_an_error_names_the_users_path_and_leaves_nothing(save, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    for name in ("no/file", "loop", "folder", "x" * 300):
        with pytest.raises(OSError) as caught:
            save(tmp_path / name)
        assert caught.value.filename == str(tmp_path / name)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "loop"]


def test_loading_from_a_pipe_is_refused_rather_than_waited_for(queue, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ck.InvalidProblemError, match="pipe is a pipe or a device"):
        ck.load_weights(tmp_path / "pipe", queue)
    with pytest.raises(TypeError, match="path is of type dict"):
        ck.save_weights({}, tmp_path / "swapped")
