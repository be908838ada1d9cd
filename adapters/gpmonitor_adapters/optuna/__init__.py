"""The adapter for Optuna studies that sample with GPSampler."""

from gpmonitor_adapters._common.versions import translate_optuna_errors

with translate_optuna_errors():
    from gpmonitor_adapters.optuna.adapter import OptunaAdapter

__all__ = ["OptunaAdapter"]
