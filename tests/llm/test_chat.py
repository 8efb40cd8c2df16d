"""`clkern chat` and `clkern generate`."""

import io
import os
import re
import select
import subprocess
import sys
from itertools import islice

import pytest

from benchmarks.gguf_writing import Type, write_gguf
from clkern import cli
from clkern.llm.conversation import Conversation
from clkern.llm.generator import Generator
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.settings import BadInput
from tests.llm.tiny_model import greedy, spelt, update
from tests.support import ROOT

ROLES = "{% for m in messages %}w{{ m.role | length }} {{ m.content }} w2 {% endfor %}w9{{ ' w8' if enable_thinking }}"
SYSTEM, USER, ASSISTANT = 6, 4, 9  # the tokens with which that template opens their turns


@pytest.fixture
def run(folder, capsys, monkeypatch):
    update(folder / "tokenizer_config.json", chat_template=ROLES)

    def run(command, *flags, piped=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        flags = "--weights", "float16", "--max-new-tokens", "4", *map(str, flags)
        assert cli.main([command, str(folder), *flags]) == status
        return capsys.readouterr()

    return run


@pytest.mark.parametrize("piped", [b"w5\nw6\n", b"\xef\xbb\xbfw5\r\nw6\r\n"])
def test_piped_text_is_one_turn_and_the_output_is_the_reply_alone(run, folder, piped):
    out, err = run("chat", piped=piped)
    assert out == spelt(greedy(folder, [USER, 5, 6, 2, ASSISTANT], 4)) + "\n"
    assert err.startswith("(the reply was cut short at 4 tokens")


def test_the_system_message_and_the_switch_for_thinking(run, folder):
    out, err = run("chat", "--system", "w7", "--think", "--prompt", "w5")
    assert out == spelt(greedy(folder, [SYSTEM, 7, 2, USER, 5, 2, ASSISTANT, 8], 4)) + "\n"
    assert "no switch" not in err
    update(folder / "tokenizer_config.json", chat_template="w1 w2")
    assert "(this model has no switch for thinking)" in run("chat", "--no-think", "--prompt", "w5").err


def test_a_stop_string_spans_tokens(run, folder):
    whole = spelt(greedy(folder, [USER, 5, 2, ASSISTANT], 4))
    stop = whole[whole.index(" ") - 1 :][:4]
    out, err = run("chat", "--stop", "never", "--stop", stop, piped=b"w5")
    assert out == whole.partition(stop)[0] + "\n"
    assert "cut short" not in err


def test_generate_ends_with_its_figures(run, folder):
    text, figures = run("generate", piped=b"w3 w4\n").out.split("\n\n")
    assert text == spelt([3, 4, *greedy(folder, [3, 4], 4)])
    assert re.fullmatch(r".* MB\nfirst token: .*\ndecoding: [\d.]+ tokens/s.*\nprompt: [\d.]+ tokens/s\n", figures)


def test_the_commands_sample_as_the_model_advises(run, folder):
    update(folder / "generation_config.json", do_sample=True, temperature=9)
    texts = [run("chat", "--prompt", "w3", *flags).out for flags in ([], [], [], ["--seed", 1], ["--seed", 1])]
    assert len(set(texts[:3])) > 1 and texts[3] == texts[4]


def test_a_notice_waits_for_the_end_of_the_reply(run, folder, monkeypatch):
    step, both = Generator._step, io.StringIO()
    monkeypatch.setattr(Generator, "_step", lambda self: print("building", file=sys.stderr) or step(self))
    monkeypatch.setattr(sys, "stdout", both)
    monkeypatch.setattr(sys, "stderr", both)
    run("generate", "--prompt", "w3 w4")
    assert both.getvalue().startswith(spelt([3, 4, *greedy(folder, [3, 4], 4)]) + "\nbuilding\n")


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        (["chat"], b" \n", "the input is empty"),
        (["chat"], "w5".encode("utf-16"), "not valid UTF-8"),
        (["chat"], b"w5 " * 50, "53 tokens; the model's context holds 40"),
        (["chat"], b"w5 " * 900, "more than 2560 bytes"),
        (["chat", "--model", "other"], b"w5", "the model is given twice"),
        (["chat", "--stop", ""], b"w5", "--stop has ''"),
        (["chat", "--min-p", 2], b"w5", "--min-p is 2"),
        (["chat", "--repetition-penalty", 0], b"w5", "--repetition-penalty is 0"),
        (["generate", "--system", "w7"], b"w5", "--system has no effect on raw text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_ends_in_one_line_before_the_weights_are_read(run, monkeypatch, arguments, piped, message):
    monkeypatch.setattr("clkern.cli.language.command.load", None)
    out, err = run(*arguments, piped=piped, status=1)
    assert out == "" and re.fullmatch(f"clkern: error: .*{message}.*\n", err)


@pytest.mark.parametrize(
    ("template", "message"),
    [(b"caf\xe9", "not valid UTF-8"), (b"{{ raise_exception('No system role') }}", "No system role")],
)
def test_a_gguf_files_bad_template_is_refused_before_its_weights_are_read(
    folder, capsys, monkeypatch, template, message
):
    path = write_gguf(folder, folder / "a.gguf", Type.F16, add=lambda file: file.add_chat_template(template.hex()))
    path.write_bytes(path.read_bytes().replace(template.hex().encode(), template * 2))
    monkeypatch.setattr("clkern.llm.gguf_file.GgufFile.take", None)
    assert cli.main(["chat", str(path), "--tokenizer", str(folder), "--prompt", "w3"]) == 1
    assert re.fullmatch(f"clkern: error: .*{message}\n", capsys.readouterr().err)


def test_a_full_context_forgets_the_oldest_turns_and_keeps_the_system_message(folder, queue):
    conversation = Conversation(open_text(open_checkpoint(str(folder), queue)), 40, 4, system="w9")
    for turn in range(3):
        with conversation.turn(spelt(range(turn, turn + 8))) as reply:
            assert [*islice(reply.pieces([20, 21, 22]), 2)] == ["w20", " w21"]
    assert (conversation.forgotten, reply.prompt) == (2, [1, 9, 2, 1, *range(2, 10), 2, 1])
    with pytest.raises(BadInput, match="46 tokens; the model's context holds 40"):
        conversation.reply("w3 " * 40)
    assert conversation.turns == [(spelt(range(2, 10)), "w20 w21")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_conversation_on_a_terminal(folder):
    def send(keys):
        """What the terminal shows until it waits for the next turn."""
        os.write(terminal, keys.encode())
        shown = ""
        while not re.search(r"\n> $|tokens/s.*\n", shown):
            assert select.select([terminal], [], [], 300)[0], shown
            shown += re.sub(r"\x1b\[[\d?;]*\w|\r", "", os.read(terminal, 4096).decode())
        return shown

    def assert_answers(keys, prompt):
        answer = greedy(folder, prompt, 3)
        assert f"\n{spelt(answer)}\n(the reply was cut short" in send(keys)
        return [*prompt, *answer, 2]

    update(folder / "tokenizer_config.json", chat_template=ROLES)
    terminal, other_end = os.openpty()
    command = [sys.executable, "-m", "clkern", "chat", folder, "--weights", "float16", "--max-new-tokens", "3"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], other_end)
    with subprocess.Popen(command, cwd=ROOT, env={**os.environ, "TERM": "xterm"}, **streams) as chat:
        try:
            os.close(other_end)
            assert "/help" in send("")
            so_far = assert_answers("w5\n\nw6\n", [USER, 5, 6, 2, ASSISTANT])
            assert_answers("w7\n", [*so_far, USER, 7, 2, ASSISTANT])
            assert "cleared" in send("/clear\n")
            assert "error: /thonk is not a command" in send("/thonk\n")
            send("/think\n")
            assert_answers("w7\n", [USER, 7, 2, ASSISTANT, 8])
            assert "decoding" in send("/bye\n")
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(terminal)
