"""The device's memory and queue, and the replay of recorded work on tensors."""
