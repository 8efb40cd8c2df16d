"""Chooses a weight's scales and codes for the inputs that its layer sees. Packing then stores them as it would any."""
