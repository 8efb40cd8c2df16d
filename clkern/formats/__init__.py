"""The formats of weights, and the packed layout that follows from each."""
