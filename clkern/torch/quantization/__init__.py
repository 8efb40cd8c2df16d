"""`quantize`, its layers and their operators."""
