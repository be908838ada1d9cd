"""Generates the BoTorch or GPyTorch code for each of `compare`'s candidates."""

import math
from dataclasses import dataclass

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor.comparison.toolkit import (
    IDENTITY,
    LOG,
    MIN_LENGTHSCALE,
    MIN_NOISE_VARIANCE,
    NOISE_PRIOR,
    CannotChangeError,
    Kernel,
    ModelConfig,
    Toolkit,
    get_lengthscale_prior,
)

_MAX_CATEGORY_COUNT = 100
_BOTORCH_DEFAULT_KERNEL = Kernel(math.inf)


@dataclass(frozen=True)
class _TorchToolkit(Toolkit):
    has_other_outcomes: bool

    def get_category_levels(self) -> dict[int, Array]:
        """Also count discrete inputs: only a categorical kernel or a task makes one discrete."""
        data = self.gp.data
        levels = super().get_category_levels()
        for column, parameter in enumerate(data.parameters):
            values = np.unique(data.inputs[:, column])
            if parameter.discrete and column not in levels and len(values) > 1:
                levels[column] = np.arange(values[-1] + 1) if _are_indices(values) else values
        return levels

    def _get_log_columns(self) -> list[int]:
        """Return the inputs that the user's model takes on a log scale, according to `train=`."""
        return [i for i, parameter in enumerate(self.gp.data.parameters) if parameter.log]

    def _format_bounds(self, columns: list[int]) -> str | None:
        """Return an expression for the (2, columns) bounds, or None if some are unknown."""
        parameters = [self.gp.data.parameters[column] for column in columns]
        if not all(p.bounded for p in parameters):
            return None
        lows = [p.low for p in parameters]
        highs = [p.high if p.high > p.low else p.low + 1 for p in parameters]
        bounds = [
            [
                math.log10(bound) if p.log else bound
                for p, bound in zip(parameters, row, strict=True)
            ]
            for row in (lows, highs)
        ]
        return f"train_X.new_tensor({bounds})"

    def _format_preamble(self, config: ModelConfig, target_shape: str) -> list[str]:
        outcome = self.gp.data.outcome
        lines = [
            f"# train_X is (n, d), and train_Y is {target_shape}: the results for {outcome.name!r}."
        ]
        if config.noise == "stated":
            lines[0] += " train_Yvar holds their variances."
        if self.gp.has_user_data:
            lines += [
                "# They are tensors of the data passed as train=. The new model works in those",
                "# units, so give bounds and best_f in them too.",
            ]
        if outcome.minimize:
            lines.append("# The outcome is minimized: negate it in the acquisition function.")
        if sign := config.transform.domain_sign:
            clamp = f"clamp_{'min' if sign > 0 else 'max'}({sign * self.get_log_cutoff():g})"
            lines.append(f"clamped_Y = train_Y.{clamp}  # a later result may be 0 or cross it")
        return lines


class BoTorchToolkit(_TorchToolkit):
    """Generates a SingleTaskGP and the call that fits it."""

    def lines(self, choice: ModelConfig) -> str:
        levels = self.get_category_levels()
        if not all(map(_are_indices, levels.values())):
            raise CannotChangeError(
                "BoTorch cannot one-hot categories unless they are 0, 1, 2, ..."
            )
        is_manual_transform = choice.transform not in (IDENTITY, LOG)
        imports = ["from functools import partial"] if levels else []
        imports.append("import gpytorch")
        if is_manual_transform or levels:
            imports.append("import torch")
        imports.append("from botorch.fit import fit_gpytorch_mll")
        imports.append("from botorch.models import SingleTaskGP, transforms")

        lines = self._format_preamble(choice, "(n, 1)")
        targets = _get_targets_name(choice)
        variances = "train_Yvar"
        if is_manual_transform:
            targets, variances = _format_transformed_targets(choice)
            lines.append(
                f"# The model predicts {choice.transform.name}, so transform best_f and limits too."
            )
        arguments = ["train_X", targets]
        if choice.noise == "stated":
            arguments.append(variances)
        if choice.kernel != _BOTORCH_DEFAULT_KERNEL:
            one_hot_extra = sum(len(values) - 1 for values in levels.values())
            column_count = len(self.gp.data.parameters) + one_hot_extra
            lines += _format_kernel(choice.kernel, column_count, "transform=None, ")
            arguments.append("covar_module=kernel")
        lines += self._format_input_transform(levels)
        arguments.append("input_transform=inputs")
        if choice.transform == LOG:
            lines += [
                "# The posterior is then log-normal, which analytic acquisition functions reject:",
                "# replace LogExpectedImprovement by qLogExpectedImprovement, and so on.",
                "outcome = transforms.ChainedOutcomeTransform(",
                "    log=transforms.Log(), standardize=transforms.Standardize(1)",
                ")",
            ]
            arguments.append("outcome_transform=outcome")
        lines += ["model = SingleTaskGP(", *(f"    {argument}," for argument in arguments), ")"]
        lines.append(
            "fit_gpytorch_mll(gpytorch.ExactMarginalLogLikelihood(model.likelihood, model))"
        )
        if self.has_other_outcomes:
            lines.append("# Join it to the other outcomes' models in a ModelListGP.")
        return "\n".join([*imports, "", *lines])

    def _format_input_transform(self, levels: dict[int, Array]) -> list[str]:
        input_count = len(self.gp.data.parameters)
        numeric_columns = [column for column in range(input_count) if column not in levels]
        arguments = [str(input_count)]
        if levels:
            arguments.append(f"indices={numeric_columns}")
        if bounds := self._format_bounds(numeric_columns):
            arguments.append(f"bounds={bounds}")
        normalize = f"transforms.Normalize({', '.join(arguments)})"
        if log_columns := self._get_log_columns():
            log = f"transforms.input.Log10({log_columns})"
            normalize = f"transforms.ChainedInputTransform(log={log}, normalize={normalize})"
        if not levels:
            return [f"inputs = {normalize}"]
        sizes = {column: len(values) for column, values in levels.items()}
        lines = [
            f"sizes = {sizes}",
            "encode = torch.nn.functional.one_hot",
            "one_hot = {i: partial(encode, num_classes=size) for i, size in sizes.items()}",
            "inputs = transforms.ChainedInputTransform(",
        ]
        if numeric_columns:
            lines.append(f"    normalize={normalize},")
        one_hot = f"transforms.input.NumericToCategoricalEncoding({input_count}, sizes, one_hot)"
        return [*lines, f"    one_hot={one_hot},", ")"]


class GPyTorchToolkit(_TorchToolkit):
    """Generates an ExactGP that needs no BoTorch. The user trains it."""

    def lines(self, choice: ModelConfig) -> str:
        if self.get_category_levels():
            raise CannotChangeError("GPyTorch cannot one-hot categories by itself; BoTorch can.")
        input_count = len(self.gp.data.parameters)
        targets, variances = _format_transformed_targets(choice)
        bounds = self._format_bounds(list(range(input_count))) or "x.aminmax(dim=0)"
        lines = ["import gpytorch", "import torch", ""]
        lines += self._format_preamble(choice, "(n,)")
        lines.append("x = train_X.clone()")
        if log_columns := self._get_log_columns():
            lines.append(f"x[:, {log_columns}] = x[:, {log_columns}].log10()")
        lines += [
            f"low, high = {bounds}",
            f"results = {targets}",
            "x = (x - low) / torch.where(high > low, high - low, 1)",
            "y = (results - results.mean()) / results.std()",
        ]
        if choice.noise == "stated":
            noise = f"{variances} / results.var()"
            lines.append(f"likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood({noise})")
        else:
            lines += [
                f"prior = gpytorch.priors.LogNormalPrior{NOISE_PRIOR}",
                _format_lower_bound(MIN_NOISE_VARIANCE),
                "likelihood = gpytorch.likelihoods.GaussianLikelihood(prior, floor)",
            ]
        lines += _format_kernel(choice.kernel, input_count)
        lines += [
            "",
            "class GP(gpytorch.models.ExactGP):",
            "    def forward(self, x):",
            "        mean, covariance = self.mean(x), self.kernel(x)",
            "        return gpytorch.distributions.MultivariateNormal(mean, covariance)",
            "",
            "model = GP(x, y, likelihood)",
            "model.mean, model.kernel = gpytorch.means.ConstantMean(), kernel",
            "model.to(x)  # Now train it on x and y, and scale new points in the same way.",
        ]
        return "\n".join(lines)


def _are_indices(values: Array) -> bool:
    return bool(np.isin(values, np.arange(_MAX_CATEGORY_COUNT)).all())


def _get_targets_name(config: ModelConfig) -> str:
    return "clamped_Y" if config.transform.domain_sign else "train_Y"


def _format_transformed_targets(config: ModelConfig) -> tuple[str, str]:
    """Return expressions for the targets and their variances, transformed outside the model."""
    targets = _get_targets_name(config)
    variances = "train_Yvar"
    if config.transform != IDENTITY:
        variances += f" / {config.transform.variance_divisor.format(y=targets)}"
    return config.transform.code.format(m="torch", y=targets), variances


def _format_lower_bound(bound: float, options: str = "") -> str:
    return f"floor = gpytorch.constraints.GreaterThan({bound}, {options}initial_value=prior.mode)"


def _format_kernel(kernel: Kernel, column_count: int, constraint_options: str = "") -> list[str]:
    mean, sd = get_lengthscale_prior(1 if kernel.is_shared else column_count)
    is_rbf = math.isinf(kernel.smoothness)
    arguments = [] if is_rbf else [f"nu={kernel.smoothness}"]
    if not kernel.is_shared:
        arguments.append(f"ard_num_dims={column_count}")
    arguments += ["lengthscale_prior=prior", "lengthscale_constraint=floor"]
    return [
        f"prior = gpytorch.priors.LogNormalPrior({mean:.4f}, {sd:.4f})",
        _format_lower_bound(MIN_LENGTHSCALE, constraint_options),
        f"kernel = gpytorch.kernels.{'RBFKernel' if is_rbf else 'MaternKernel'}(",
        f"    {', '.join(arguments)}",
        ")",
    ]
