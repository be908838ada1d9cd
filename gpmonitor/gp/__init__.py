"""Gaussian-process inference on plain arrays."""
