"""GPTQ-style calibration: chooses a weight's scales and codes for the inputs X that its layer sees.

The `moments` are X.T @ X, the Hessian of the layer's squared output error. Packing then stores the result as usual.
"""
