"""The argument checks that several ops share, a file for each family."""
