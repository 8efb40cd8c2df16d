"""Names on the hub. The client's two calls that reach it are replaced, and the cache is laid out as the client does."""

import json
from fnmatch import fnmatch
from unittest.mock import Mock

import huggingface_hub
import pytest
from huggingface_hub import constants

from clkern.llm import hub
from clkern.llm.settings import BadInput
from tests.llm.tiny_model import CONFIG
from tests.support import run_python

SMALL = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"]
SHARDS = [f"model-{n:05}-of-00002.safetensors" for n in range(3)]  # gpt-oss counts its three from 0
SPLIT = [f"Q8_0/tiny-Q8_0-{n:05}-of-00003.gguf" for n in (1, 2, 3)]
GGUF = ["tiny-Q4_K_M.gguf", "tiny-IQ4_XS.gguf", "tiny.BF16.gguf", "tiny.f16.gguf", "mmproj-tiny-f16.gguf", *SPLIT]


class Hub:
    def __init__(self, cache):
        self.files, self.downloaded, self.questions, self.fails_at = [], [], 0, None
        self.config = CONFIG
        self.folder = cache / "models--me--tiny"
        self.snapshot = self.folder / "snapshots" / ("a" * 40)

    def list_repo_files(self, repository):
        self.questions += 1
        if repository != "me/tiny":
            raise RuntimeError("404.\n\nRepository Not Found")
        return self.files

    def snapshot_download(self, repository, allow_patterns):
        (self.folder / "refs").mkdir(parents=True, exist_ok=True)
        (self.folder / "refs" / "main").write_text(self.snapshot.name)
        for name in self.files:
            if any(fnmatch(name, pattern) for pattern in allow_patterns) and not (self.snapshot / name).exists():
                if name == self.fails_at:
                    raise ConnectionError("the line went dead")
                (self.snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                content = {**self.config, "weight_map": dict(zip("abc", SHARDS, strict=True))}
                (self.snapshot / name).write_text(json.dumps(content))
                self.downloaded.append(name)
        return str(self.snapshot)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    remote = Hub(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", remote.list_repo_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", remote.snapshot_download)
    return remote


@pytest.mark.parametrize(
    ("name", "needed", "others"),
    [
        ("me/tiny", [*SMALL, "model.safetensors"], ["README.md", "onnx/config.json", "training.safetensors", *GGUF]),
        ("me/tiny", [*SMALL, "model.safetensors.index.json", *SHARDS], ["consolidated.safetensors"]),
        ("me/tiny", [*SMALL[:3], "quantize_config.json", "gptq_model-4bit-32g.safetensors"], []),
        ("me/tiny", GGUF[:1], [*GGUF[1:], "config.json"]),
        ("me/tiny:Q4_K_M", GGUF[:1], GGUF[1:]),
        ("me/tiny:q8_0", SPLIT, GGUF[:-3]),
        ("me/tiny:F16", ["tiny.f16.gguf"], ["tiny.BF16.gguf", "mmproj-tiny-f16.gguf"]),
        (f"me/tiny/{SPLIT[1]}", SPLIT, GGUF[:-3]),
        ("me/tiny/tiny [1].gguf", ["tiny [1].gguf"], ["tiny 1.gguf"]),
    ],
)
def test_only_what_is_needed_is_downloaded_and_only_once(remote, name, needed, others):
    remote.files = [*others, *needed]
    expected = remote.snapshot / (needed[0] if needed[0].endswith(".gguf") else "")
    assert hub.find(name, hub.MODEL) == expected == hub.find(name, hub.MODEL)
    assert (sorted(remote.downloaded), remote.questions) == (sorted(needed), 1)
    assert huggingface_hub.try_to_load_from_cache("me/tiny", needed[0]) == str(remote.snapshot / needed[0])


@pytest.mark.parametrize(
    ("name", "files", "fails_at"),
    [
        ("me/tiny", ["model.safetensors", *SMALL], "chat_template.jinja"),
        ("me/tiny", [*SMALL, "model.safetensors.index.json", *SHARDS[::-1]], SHARDS[0]),
        ("me/tiny:Q8_0", SPLIT, SPLIT[2]),
    ],
)
def test_an_interrupted_download_is_finished_next_time(remote, name, files, fails_at):
    remote.files, remote.fails_at = files, fails_at
    with pytest.raises(BadInput, match="the line went dead"):
        hub.find(name, hub.MODEL)
    remote.fails_at = None
    hub.find(name, hub.MODEL)
    assert sorted(remote.downloaded) == sorted(files)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("me/tiny:Q4_K", "no GGUF file of Q4_K; name one of .*tiny-Q4_K_M.gguf"),
        ("me/tiny:IQ4_XS", "several GGUF files of IQ4_XS; name one of big-IQ4_XS.gguf, tiny-IQ4_XS.gguf"),
        ("me/tiny:Q8_0", "has no Q8_0/tiny-Q8_0-00003-of-00003.gguf"),
        ("me/tiny/other.gguf", "has no other.gguf"),
        ("me/other", "404. Repository Not Found"),
    ],
)
def test_what_the_hub_lacks_is_named(remote, name, message):
    remote.files = [*GGUF[:-1], "big-IQ4_XS.gguf"]
    with pytest.raises(BadInput, match=message):
        hub.find(name, hub.MODEL)
    assert remote.downloaded == []


@pytest.mark.parametrize(
    "name", ["", "./absent", "/absent", "~/absent", "a.gguf", "models/a.GGUF", "a.clkern", "a b/c"]
)
def test_the_hub_is_not_asked_for_a_mistyped_path(remote, name):
    with pytest.raises(BadInput, match=r"is not a folder or a file$"):
        hub.find(name, hub.MODEL)
    assert remote.questions == 0


def test_a_model_that_cannot_run_is_refused_before_its_weights_are_downloaded(remote):
    remote.files, remote.config = [*SMALL, "model.safetensors"], {"model_type": "gpt2"}
    with pytest.raises(BadInput, match="model_type 'gpt2'"):
        hub.find("me/tiny", hub.MODEL)
    assert remote.downloaded == SMALL


def test_a_model_needs_no_tokenizer_if_another_is_named_and_offline_the_cache_serves(remote, monkeypatch):
    remote.files = ["config.json", "model.safetensors"]
    with pytest.raises(BadInput, match=r"has no tokenizer.json"):
        hub.find("me/tiny", hub.MODEL)
    assert hub.find("me/tiny", hub.WEIGHTS) == remote.snapshot
    monkeypatch.setattr(huggingface_hub, "list_repo_files", Mock(side_effect=ConnectionError))
    assert hub.find("me/tiny", hub.WEIGHTS) == remote.snapshot


def test_a_cached_model_is_found_without_the_hubs_downloader(remote, tmp_path):
    remote.files = [*SMALL, "model.safetensors"]
    hub.find("me/tiny", hub.MODEL)
    done = run_python(
        f"""
        import os, sys
        os.environ.update(HF_HUB_CACHE={str(tmp_path)!r}, HF_HUB_OFFLINE="1")
        from clkern.llm import hub
        print(hub.find("me/tiny", hub.MODEL), "huggingface_hub.file_download" in sys.modules)
        """
    )
    assert done.stdout == f"{remote.snapshot} False\n", done.stderr
