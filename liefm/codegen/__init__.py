"""Traces formulas, differentiates them, and prints C++ and Triton. Standard library only."""
