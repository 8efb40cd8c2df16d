"""The expression language: text is parsed to a tree, typed by NumPy's rules, and written as C."""
