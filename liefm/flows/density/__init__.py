"""Densities: of a flow, by its divergence, and of a law on coordinates."""
