"""Language models, on clkern's public ops alone. docs/language-model.md is the manual.

from clkern import llm

model = llm.load("HuggingFaceTB/SmolLM2-360M-Instruct")
for piece in model.generate([{"role": "user", "content": "Why is the sky blue?"}]):
    print(piece, end="", flush=True)
"""

from clkern.llm.extra import require

require("tokenizers")

from clkern.llm.language_model import LanguageModel, load  # noqa: E402

__all__ = ["LanguageModel", "load"]
