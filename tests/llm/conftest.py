import pytest

from tests.llm.tiny_model import write_folder


@pytest.fixture
def folder(tmp_path, rng):
    """The tiny language model."""
    return write_folder(tmp_path, rng)
