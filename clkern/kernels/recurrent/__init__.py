"""Recurrent layers (LSTM, GRU and Elman's), forward and backward. Each step is a product and then a fused cell."""
