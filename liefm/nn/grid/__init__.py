"""The hash-grid network: its module, and its lookup in PyTorch, C++ and Triton."""
