"""Runs formulas on tensors: the C++ and Triton launchers, the PyTorch path, and autograd."""
