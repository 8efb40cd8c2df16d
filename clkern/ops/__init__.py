"""The public functions. Each checks its arguments and builds a Problem; `dispatch` does the rest."""
