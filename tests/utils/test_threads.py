import pytest
import torch
from botorch.models import SingleTaskVariationalGP
from gpytorch.kernels import RBFKernel
from threadpoolctl import threadpool_info, threadpool_limits

import gpmonitor
from gpmonitor.utils.threads import limit_blas_threads
from tests.helpers.alerts import fit_model, sample_inputs


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_small_matrices_use_one_thread_and_thread_count_is_restored():
    with threadpool_limits(2, "blas"):
        with pytest.raises(KeyboardInterrupt), limit_blas_threads():
            assert get_thread_counts() == {1}
            raise KeyboardInterrupt
        with limit_blas_threads(row_count=5000):
            assert get_thread_counts() == {2}
        gpmonitor.diagnose(fit_model(*sample_inputs(20)))
        assert get_thread_counts() == {2}


def test_large_sparse_model_uses_one_thread():
    seen = set()

    class RecordingKernel(RBFKernel):
        def forward(self, *arguments, **options):
            seen.update(get_thread_counts())
            return super().forward(*arguments, **options)

    x = torch.linspace(0, 1, 1000, dtype=torch.float64)[:, None]
    y = x.sin()
    model = SingleTaskVariationalGP(
        x, y, inducing_points=x[:8].clone(), covar_module=RecordingKernel()
    )
    model.model(x[:2])
    seen.clear()
    with threadpool_limits(2, "blas"):
        gpmonitor.diagnose(model)
    assert seen == {1}
