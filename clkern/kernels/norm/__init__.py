"""The norms, softmax and cross entropy, each stated as reductions. They have no kernels of their own."""
