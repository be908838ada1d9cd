"""Closes the monitors that the user did not close: unreferenced ones early, the rest at exit."""

import os
import weakref
from collections import deque
from functools import cache
from multiprocessing.util import Finalize
from typing import Protocol


class Finalizable(Protocol):
    def _finalize(self, *, wait: bool) -> None: ...


_monitors: weakref.WeakValueDictionary[int, Finalizable] = weakref.WeakValueDictionary()
_unreferenced: deque[Finalizable] = deque()


def register_monitor(monitor: Finalizable) -> None:
    """Close `monitor` at exit, without keeping it alive until then."""
    _register_exit_handler(os.getpid())
    _monitors[id(monitor)] = monitor


def enqueue_unreferenced(monitor: Finalizable) -> None:
    """Resurrect `monitor` until it can be closed. Safe in `__del__`: it takes no lock.

    Closing fits a GP and uses the host's random generators, so it can run neither inside the
    garbage collector, which interrupts any code, nor in a background thread.
    """
    _unreferenced.append(monitor)


def close_unreferenced_monitors(*, wait: bool = False) -> None:
    """Close the enqueued monitors. Without `wait`, the sender delivers in the background."""
    while True:
        try:
            monitor = _unreferenced.popleft()
        except IndexError:
            return
        monitor._finalize(wait=wait)


@cache
def _register_exit_handler(process_id: int) -> None:
    # Unlike atexit, this also runs in a forked worker, and only in the process that set it.
    Finalize(None, _close_all_monitors, exitpriority=100)
    # The first `weakref.finalize` registers an atexit handler, which is ignored once exit has
    # begun. If closing then imported torch, its finalizers would run after its modules are cleared.
    weakref.finalize(_close_all_monitors, lambda: None)


def _close_all_monitors() -> None:
    monitors = list(_monitors.values())
    close_unreferenced_monitors(wait=True)
    for monitor in monitors:
        monitor._finalize(wait=True)
