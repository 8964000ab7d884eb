"""Data-parallel training: each rank takes its rows of a batch, and gradients are all-reduced."""
