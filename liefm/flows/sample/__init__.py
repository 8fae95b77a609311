"""Sampling: the tiled sampler, its noise, and what steers or speeds it."""
