"""A GP that is fitted to the current data from scratch, independently of the host's fit.

It has a Matérn 5/2 kernel on the unit cube, standardized targets and a length scale prior that
grows with the dimension. The result depends only on the data, and its cost is bounded.

theta  (d + 3,)  the length scales, the signal variance, the noise variance, the constant mean
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Literal

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.skew import has_constant_sign, is_skewed
from gpmonitor.campaign import Observations, scale_to_unit
from gpmonitor.gp.fitting import minimize_loss
from gpmonitor.gp.map_fitting import Kernel, MapFitter
from gpmonitor.gp.posteriors.exact import ExactPosterior
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.flags import Flag
from gpmonitor.metrics.replicates import label_replicate_groups
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Exact
from gpmonitor.transforms import OutcomeMap, standardize_targets
from gpmonitor.utils.arrays import Array, Indices, compute_std, is_constant

# "fitted" ignores known variances, "known" uses only those, and "both" adds fitted noise to them.
type NoiseModel = Literal["fitted", "known", "both"]

MIN_OBSERVATIONS = 6
MAX_FIT_ROWS = 100
MAX_CONDITIONING_ROWS = 400
REFITS_PER_DOUBLING = 8
MIN_REFIT_INTERVAL = 4
SMOOTHNESS = 2.5
MIN_NOISE_VARIANCE = 1e-6
# Normal priors on logarithms. The median length scale is this factor times sqrt(d).
LENGTHSCALE_PRIOR_FACTOR = 0.5
LOG_LENGTHSCALE_PRIOR_SD = 1.2
LOG_VARIANCE_PRIOR = (0.0, 2.0)
LOG_NOISE_PRIOR = (-5.0, 3.0)
PRIOR_BOUND_Z = 4.0
# Length scales relative to the prior median, and noise variances: smooth, rough and noisy.
STARTS = ((1.0, 1e-2), (1 / 6, 1e-3), (1.0, 0.5))


@dataclass(frozen=True)
class FreshFit:
    """A fitted GP and its posterior.

    Attributes:
        gp: Its `data` holds the rows that were used. `x` is on the unit cube, `y` is standardized,
            and `to_model` maps the user's units to `y`.
        kernel: The fitted prior.
        posterior: Its `predict` takes inputs in the user's units.
        noise_variance: The fitted noise, in the units of `y`.
        log_likelihood: Of the rows that the hyperparameters were fitted to, up to a constant.
    """

    gp: Exact
    kernel: Stationary
    posterior: ExactPosterior
    noise_variance: float
    log_likelihood: float

    @property
    def noise_sd(self) -> float:
        """The SD of the fitted noise in the user's units. On a log scale, at the mean of `y`."""
        to_model = self.gp.to_model
        slope = to_model.slope(to_model.inverse(np.zeros(1)))[0]
        return math.sqrt(self.noise_variance) / abs(float(slope))

    @cached_property
    def left_out(self) -> ScoredPredictions:
        """The prediction of each row without it and its replicates, in the user's units."""
        data = self.gp.data
        groups = label_replicate_groups(data.parameters, data.inputs)
        return self.posterior.predict_left_out_groups(groups).score_observations(data.values)

    @cached_property
    def fitted_means(self) -> Array:
        """The posterior mean at each row, in the units of `y`."""
        alpha = self.posterior.factor.solve_system(self.gp.y - self.kernel.constant)
        return self.gp.y - self.gp.get_total_noise() * alpha

    def predict_differences(self, points: Array, row: int) -> tuple[Array, Array]:
        """Return the posterior mean and SD of f(`points`) - f(x[`row`]), in the units of `y`.

        `points` are on the unit cube, with a choice index in a categorical column.
        """
        x, factor = self.gp.x, self.posterior.factor
        cross = self.kernel.between(x, np.vstack([x[row], points]))[2]
        whitened = factor.whiten_values(cross[:, 1:] - cross[:, :1])
        means = factor.whiten_values(self.gp.y - self.kernel.constant) @ whitened
        variances = 2 * (self.kernel.variance - cross[row, 1:]) - np.square(whitened).sum(axis=0)
        return means, np.sqrt(np.maximum(variances, 0))


def get_fresh_fit(rule_input: RuleInput) -> FreshFit | None:
    """Return the step's fresh fit, on a log scale if the outcome is skewed or transformed."""
    return rule_input.get_cached(_fit_rule_input)


def _fit_rule_input(rule_input: RuleInput) -> FreshFit | None:
    is_transformed = Flag.NONLINEAR_TRANSFORM.is_set(rule_input.current)
    return fit_fresh_gp(
        rule_input.observations,
        use_log=is_transformed or rule_input.get_cached(is_skewed),
        reuse_hyperparameters=bool(rule_input.previous),
    )


def fit_fresh_gp(
    data: Observations,
    *,
    noise: NoiseModel = "both",
    use_log: bool = False,
    reuse_hyperparameters: bool = False,
) -> FreshFit | None:
    """Fit a GP to the finite rows of `data`. Return None if they are too few or constant.

    Args:
        data: Measurements.
        noise: Which noise terms the GP has.
        use_log: Whether to model the logarithm of the magnitude, if the sign is constant.
        reuse_hyperparameters: Whether to fit them to a prefix of the rows that consecutive steps
            share, so that they are cached. The posterior still uses the latest rows.
    """
    with np.errstate(all="ignore"):
        encode = partial(scale_to_unit, data.parameters)
        is_finite = np.isfinite(data.values) & np.isfinite(encode(data.inputs)).all(axis=1)
        data = data.select_rows(is_finite)
        count = len(data.values)
        if count < MIN_OBSERVATIONS or not data.parameters:
            return None
        transform = OutcomeMap()
        if use_log and has_constant_sign(data.values):
            transform = transform.then("standardize", 0, np.sign(data.values[0])).then("log")
        fit_count = round_to_checkpoint(count) if reuse_hyperparameters else count
        fit_data = data.select_rows(_subsample_rows(fit_count, MAX_FIT_ROWS))
        if is_constant(fit_data.values):
            return None
        to_model, fit_targets = standardize_targets(fit_data.values, transform)
        rows = _subsample_rows(count, MAX_CONDITIONING_ROWS)
        if (best_row := data.find_best_row()) is not None:
            rows = np.union1d(rows, [best_row])
        data = data.select_rows(rows)
        targets = to_model.forward(data.values)
        if not 0 < compute_std(targets) < math.inf:  # The values overflow.
            return None

    def get_known_noise(subset: Observations) -> Array:
        if subset.variances is None or noise == "fitted":
            return np.zeros(len(subset.values))
        return np.nan_to_num(subset.variances * to_model.slope(subset.values) ** 2)

    categorical = tuple(i for i, p in enumerate(data.parameters) if p.choices is not None)
    table = np.column_stack([encode(fit_data.inputs), fit_targets, get_known_noise(fit_data)])
    theta, nll = _fit_theta(table.tobytes(), len(table), categorical, noise != "known")
    *lengthscales, variance, noise_variance, constant = theta
    kernel = Stationary(np.array(lengthscales), SMOOTHNESS, variance, constant, categorical)
    gp = Exact(
        data=data,
        encode=encode,
        to_model=to_model,
        x=encode(data.inputs),
        y=targets,
        prior=kernel,
        fitted_noise=noise_variance,
        stated_noise=get_known_noise(data),
    )
    return FreshFit(gp, kernel, ExactPosterior(gp), noise_variance, -nll)


def round_to_checkpoint(count: int) -> int:
    """Return the largest row count up to `count` at which hyperparameters are refitted."""
    interval = max(MIN_REFIT_INTERVAL, 2 ** int(math.log2(count)) // REFITS_PER_DOUBLING)
    return max(count - count % interval, MIN_OBSERVATIONS)


def _subsample_rows(count: int, limit: int) -> Indices:
    """Return at most `limit` sorted indices: the latest quarter, and a fixed random sample."""
    if count <= limit:
        return np.arange(count)
    start = count - limit // 4
    # A regular stride could alias with a grid or with a pattern of replicates.
    earlier = np.random.default_rng(0).choice(start, limit - limit // 4, replace=False)
    return np.union1d(earlier, np.arange(start, count))


@lru_cache(maxsize=64)
def _fit_theta(
    table_bytes: bytes, row_count: int, categorical: tuple[int, ...], fit_noise: bool
) -> tuple[tuple[float, ...], float]:
    """Return the best maximum a posteriori `theta` of all `STARTS`, and its NLL.

    The table has the columns of x, then the targets, then the known noise variances.
    """
    table = np.frombuffer(table_bytes).reshape(row_count, -1)
    x, dimension = table[:, :-2].copy(), table.shape[1] - 2
    fitter = MapFitter(x, table[:, -2], Kernel(SMOOTHNESS), table[:, -1], categorical)
    log_median = math.log(LENGTHSCALE_PRIOR_FACTOR * math.sqrt(dimension))
    priors = [(log_median, LOG_LENGTHSCALE_PRIOR_SD)] * dimension
    means, sds = np.array([*priors, LOG_VARIANCE_PRIOR, LOG_NOISE_PRIOR, (0.0, 1.0)]).T

    def compute_theta(z: Array) -> tuple[Array, Array]:
        """Return `theta` at the prior z-scores `z`, and its elementwise derivative."""
        theta = np.exp(means + sds * z)
        theta[-2] *= fit_noise
        derivative = theta * sds
        theta[-2] += MIN_NOISE_VARIANCE
        theta[-1], derivative[-1] = z[-1], 1.0
        return theta, derivative

    def compute_loss(z: Array) -> tuple[float, Array]:
        theta, derivative = compute_theta(z)
        nll, gradient = fitter.compute_nll_and_gradient(theta)
        return nll + 0.5 * float(z @ z), gradient * derivative + z

    optima = []
    for lengthscale_ratio, noise_variance in STARTS:
        start = np.zeros(dimension + 3)
        start[:dimension] = math.log(lengthscale_ratio) / LOG_LENGTHSCALE_PRIOR_SD
        start[-2] = (math.log(noise_variance) - means[-2]) / sds[-2]
        bounds = [(-PRIOR_BOUND_Z, PRIOR_BOUND_Z)] * len(start)
        optima.append(
            minimize_loss(compute_loss, start, bounds, max_iterations=30, loss_tolerance=2e-4)
        )
    z, loss = min(optima, key=lambda optimum: optimum[1])
    return tuple(compute_theta(z)[0].tolist()), loss - 0.5 * float(z @ z)
