"""A flow's state, its noise and the curves between noise and data, in the data's frame."""
