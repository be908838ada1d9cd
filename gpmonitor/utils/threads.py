"""Prevents contention between the thread pools of NumPy, SciPy and torch.

Each pool busy-waits after a call. With small matrices, that makes both the evaluation and the
host's next fit several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads its BLAS, so that threadpoolctl finds it)
from threadpoolctl import ThreadpoolController

MIN_ROWS_FOR_THREADS = 800  # Of a matrix that is factorized.


@cache
def _get_blas_pools() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def limit_blas_threads(row_count: int = 0) -> Iterator[None]:
    """Use one BLAS thread, unless the largest matrix has `MIN_ROWS_FOR_THREADS` rows or more.

    The limit is process-wide, so a worker thread sets none: it would slow the other workers.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    pools = _get_blas_pools() if is_main_thread and row_count < MIN_ROWS_FOR_THREADS else []
    # This takes about a seventh of the time of ThreadpoolController.limit.
    thread_counts = [(pool, count) for pool in pools if (count := pool.num_threads) > 1]
    try:
        for pool, _ in thread_counts:
            pool.set_num_threads(1)
        yield
    finally:
        for pool, count in thread_counts:
            pool.set_num_threads(count)
