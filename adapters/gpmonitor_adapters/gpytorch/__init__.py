"""BoTorch and GPyTorch models."""

from gpmonitor_adapters.gpytorch.adapter import GPyTorchAdapter

__all__ = ["GPyTorchAdapter"]
