"""liefm's networks, what a flow asks of any network, and fused inference."""
