"""What llama.py is made of, on clkern's public interface alone. docs/language-model.md says what each file does."""
