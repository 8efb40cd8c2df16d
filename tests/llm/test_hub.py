"""Names on the hub, with a cache that the test lays out and a client that is offline."""

import pytest

from tests.llm.tiny_model import update

# isort: split
from clkern.llm import hub
from clkern.llm.settings import BadInput

constants = pytest.importorskip("huggingface_hub.constants")


@pytest.fixture
def snapshot(folder, tmp_path_factory, monkeypatch):
    cache, commit = tmp_path_factory.mktemp("cache"), "a" * 40
    for name in "refs", "snapshots":
        (cache / "models--me--tiny" / name).mkdir(parents=True)
    (cache / "models--me--tiny" / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return folder.rename(cache / "models--me--tiny" / "snapshots" / commit)


def test_a_whole_cached_model_asks_the_hub_nothing(snapshot, monkeypatch):
    update(snapshot / "generation_config.json")
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert hub.find("me/tiny", hub.MODEL) == snapshot
    assert hub.find("me/tiny/tokenizer.json", hub.MODEL) == snapshot / "tokenizer.json"


def test_offline_the_cache_serves_as_far_as_it_goes(snapshot):
    assert hub.find("me/tiny", hub.MODEL) == snapshot
    for name in "me/tiny/other.gguf", "me/other", "not a/name":
        with pytest.raises(BadInput, match="hub"):
            hub.find(name, hub.MODEL)
