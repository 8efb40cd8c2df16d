"""examples/llama.py, as it is run."""

import io
import re
import sys

import pytest

from examples import llama
from tests.llm.tiny_model import greedy, spelt, update
from tests.support import run_python

PROMPT = [*range(3, 11)]


def printed(capsys, model, *arguments):
    llama.main(["--model", str(model), *map(str, arguments)])
    return capsys.readouterr().out


def assert_one_line(model, message, *arguments):
    with pytest.raises(SystemExit) as stopped:
        llama.main(["--model", str(model), *map(str, arguments)])
    assert re.fullmatch(f"error: .*{message}.*", stopped.value.code)


def test_the_command_prints_each_text_and_its_figures(folder, capsys):
    prompts = PROMPT, [7], [*range(20, 36)]
    flags = [flag for prompt in prompts for flag in ("--prompt", spelt(prompt))]
    *texts, figures = printed(capsys, folder, "--weights", "float16", *flags, "--max-new-tokens", 5).split("\n\n")
    assert texts == [spelt(prompt + greedy(folder, prompt, 5)) for prompt in prompts]
    assert re.fullmatch(
        r"float16 weights: [\d.]+ MB\nfirst token: .*\ndecoding: [\d.]+ tokens/s over 15 tokens\n", figures
    )


def test_the_sampling_flags_reach_the_graph(folder, capsys):
    def text(*flags):
        return printed(capsys, folder, "--weights", "float16", "--prompt", spelt(PROMPT), *flags).splitlines()[0]

    assert text() == text("--top-k", 1) == text("--top-p", 1e-3) != text("--temperature", 1)
    assert text("--temperature", 1, "--seed", 0) == text("--temperature", 1) != text("--temperature", 1, "--seed", 1)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_chat_applies_the_template_and_stops_at_any_end_token(folder, capsys, file):
    reply = greedy(folder, [1, 3, 4, 5, 6, 7, 2, 1], 4)
    update(folder / "config.json", eos_token_id=99)
    update(folder / file, eos_token_id=[99, reply[-1]])
    output = printed(capsys, folder, "--weights", "float16", "--prompt", "w3 w4 w5 w6 w7", "--chat")
    assert output.splitlines()[0] == spelt(reply[: reply.index(reply[-1])])


def test_the_models_sampling_settings_are_not_its_defaults(folder, capsys):
    update(folder / "generation_config.json", do_sample=True, temperature=9, repetition_penalty=9)
    output = printed(capsys, folder, "--weights", "float16", "--prompt", spelt(PROMPT), "--max-new-tokens", 9)
    assert output.splitlines()[0] == spelt(PROMPT + greedy(folder, PROMPT, 9))


def test_a_piped_question_is_answered(folder, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("w5 w6\n"))
    output = printed(capsys, folder, "--weights", "float16", "--chat", "--max-new-tokens", 3)
    assert output.splitlines()[0] == spelt(greedy(folder, [1, 5, 6, 2, 1], 3))


def test_a_terminal_gets_a_conversation(folder, capsys, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("w5 w6\n\nw7\n"))
    first = greedy(folder, [1, 5, 6, 2, 1], 3)
    second = greedy(folder, [1, 5, 6, 2, 1, *first, 2, 1, 7, 2, 1], 3)
    output = printed(capsys, folder, "--weights", "float16", "--chat", "--max-new-tokens", 3)
    assert re.findall(r"> (w.*)", output) == [spelt(first), spelt(second)]


@pytest.mark.parametrize("calibrates", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_saved_model_says_the_same_with_no_other_file(folder, tmp_path_factory, capsys, calibrates):
    (folder / "sample.txt").write_text(spelt(range(50)))
    saved, asked = tmp_path_factory.mktemp("saved") / "tiny.clkern", ["--chat", "--prompt", "w3 w4 w5 w6 w7"]
    packing = ["--calibrate", folder / "sample.txt"] if calibrates else ["--weights", "int4"]
    expected = printed(capsys, folder, *packing, "--save", saved, *asked).splitlines()[:3]
    assert expected[2].startswith("int4 + int8 weights" if calibrates else "int4 weights")
    assert printed(capsys, saved, *asked).splitlines()[:3] == expected
    saved.write_bytes(saved.read_bytes()[:-9])
    assert_one_line(saved, "neither a GGUF file nor a whole file from --save")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "model_type 'gpt2'"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "rope_type 'spiral'"),
        ({"rope_scaling": {"type": "linear"}}, "no factor"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "bits 3"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quant_method 'bitsandbytes'"),
        ({"hidden_size": None}, "hidden_size"),
        ({"vocab_size": 57}, r"embed_tokens.weight has shape \(56, 96\)"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
    ],
)
def test_a_model_that_it_cannot_run(folder, changes, message):
    update(folder / "config.json", **changes)
    assert_one_line(folder, message, "--weights", "float16")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cut_off_or_missing_file(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert_one_line(folder, f"cannot read .*{name}")
    (folder / name).unlink()
    assert_one_line(folder, f"has no {name}")


def test_bad_arguments(folder):
    assert_one_line(folder / "absent", "absent is not a folder")
    assert_one_line(folder, "prompt is empty", "--prompt", "")
    assert_one_line(folder, "prompt is empty", "--prompt", "", "--chat")
    assert_one_line(folder, "not valid UTF-8", "--prompt", "\udcff")
    assert_one_line(folder, "41 tokens; the model's context holds 40", "--prompt", "w1 " * 41)
    assert_one_line(folder, "max-new-tokens is 0", "--max-new-tokens", "0")
    assert_one_line(folder, "--context is 41", "--context", 41)
    assert_one_line(folder, "--temperature is nan", "--temperature", "nan")
    assert_one_line(folder, "--top-k is 0", "--top-k", 0)
    assert_one_line(folder, "--top-p is 1.5", "--top-p", 1.5)
    assert_one_line(folder, "--seed is -1", "--seed", -1)
    assert_one_line(folder, "--calibrate cannot read", "--calibrate", folder / "absent")
    assert_one_line(folder, "--calibrate is for", "--calibrate", folder / "config.json", "--weights", "float16")
    assert_one_line(folder, "--save would replace", "--save", folder / "model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "float16"])
def test_paris(weights):
    done = run_python(
        f"""
        import sys
        from examples import llama
        llama.main(["--prompt", "The capital of France is", "--max-new-tokens", "4", "--weights", {weights!r}])
        assert "torch" not in sys.modules
        """
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("The capital of France is Paris")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_2000_tokens():
    done = run_python(
        """
        from tests.llm.tiny_model import Generator, loaded
        from examples import llama
        import clkern as ck
        generator = Generator(loaded(llama.DEFAULT_MODEL, ck.default_queue(), "int4", "int8"), 2010)
        for cache in generator.cache.layers:  # so that its pages are resident from the start
            ck.elementwise("0", {}, out=cache.both)
        for count, _ in enumerate(generator.generate([504, 3575])):
            if count in (100, 2000):
                print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmRSS")))
        """
    )
    assert done.returncode == 0, done.stderr
    early, late = (int(kilobytes) / 1024 for kilobytes in done.stdout.split())
    assert late - early < 2
