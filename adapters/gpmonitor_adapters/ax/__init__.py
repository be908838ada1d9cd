"""The adapter for Ax's clients."""

from gpmonitor_adapters._common.versions import translate_ax_errors

with translate_ax_errors():
    from gpmonitor_adapters.ax.adapter import AxAdapter

__all__ = ["AxAdapter"]
