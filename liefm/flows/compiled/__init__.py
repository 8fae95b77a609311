"""Whole solves in one kernel: a solver's step is traced, and printed around the network's calls."""
