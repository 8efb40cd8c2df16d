"""Attention by online softmax: no schedule ever holds all T x S scores."""
