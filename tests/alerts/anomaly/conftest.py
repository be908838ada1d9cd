import numpy as np
import pytest


@pytest.fixture
def sample_smooth():
    """Return a function that samples a smooth function with an SD near 1 at uniform points."""

    def sample(count, seed=0, noise_sd=0.03):
        rng = np.random.default_rng(seed)
        inputs = rng.random((count, 2))
        values = 1.3 * np.sin(4 * inputs[:, 0]) + 3 * np.square(inputs[:, 1] - 0.3)
        return inputs, values + noise_sd * rng.normal(size=count)

    return sample
