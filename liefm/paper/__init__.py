"""The experiments of "Flow matching on homogeneous spaces"."""
