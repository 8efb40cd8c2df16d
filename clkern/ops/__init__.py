"""The public ops, a file for each family. Each is a function that states its call, and one that describes it."""
