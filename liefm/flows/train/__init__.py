"""Training: `fit`, its loop and objectives, checkpoints and reflow."""
