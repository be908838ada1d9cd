"""The model changes that `compare` can apply to an Ax client, and the code that applies them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor.comparison.toolkit import (
    IDENTITY,
    LOG,
    MIN_NOISE_VARIANCE,
    NOISE_PRIOR,
    SMOOTHNESSES,
    CannotChangeError,
    CurrentConfig,
    Kernel,
    ModelConfig,
    Toolkit,
    Transform,
)
from gpmonitor.surrogate import Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.ax.client import ClientWrapper, ServiceClientWrapper
from gpmonitor_adapters.ax.strategy import get_model_spec

_AX_TRANSFORM = Transform("Ax's own transform")  # such as BilogY, around a constraint's bound
_UNCLIPPED = Transform("unclipped y")
_MODULAR_PACKAGE = "ax.generators.torch.botorch_modular"


@dataclass(frozen=True)
class AxToolkit(Toolkit):
    """Generates code that replaces a client's generation strategy."""

    signature: str  # the outcome's name inside Ax
    node_name: str  # the generation node that fits the model
    has_strategy: bool
    is_service_client: bool
    is_in_weighted_sum: bool  # with other outcomes, in the objective or in a constraint
    has_invalid_log_threshold: bool  # an objective threshold that is relative or not positive
    has_default_inputs: bool  # one-hot categories and no transform but Normalize

    @classmethod
    def from_client(cls, gp: Surrogate, client: ClientWrapper) -> AxToolkit:
        """Create the toolkit for the outcome of `gp`."""
        strategy = client.preview_strategy()
        spec = get_model_spec(strategy)
        nodes = strategy.nodes_by_name.items()
        surrogate = spec.generator_kwargs.get("surrogate_spec")
        signature = client.experiment.metrics[gp.data.outcome.name].signature
        configs = surrogate and surrogate.metric_to_model_configs.get(
            signature, surrogate.model_configs
        )
        is_warped = any(isinstance(c.input_transform_classes, list) for c in configs or ())
        optimization_config = client.experiment.optimization_config
        sums = [c for c in optimization_config.outcome_constraints if len(c.metric_names) > 1]
        if optimization_config.objective.is_scalarized_objective:
            sums.append(optimization_config.objective)
        thresholds = getattr(optimization_config, "objective_thresholds", ())
        return cls(
            gp,
            signature,
            node_name=next(n for n, node in nodes if any(s is spec for s in node.generator_specs)),
            has_strategy=client.strategy is not None,
            is_service_client=isinstance(client, ServiceClientWrapper),
            is_in_weighted_sum=any(gp.data.outcome.name in part.metric_names for part in sums),
            has_invalid_log_threshold=any(
                gp.data.outcome.name in t.metric_names and (t.relative or t.bound <= 0)
                for t in thresholds
            ),
            has_default_inputs=gp.description["model"] == "SingleTaskGP" and not is_warped,
        )

    def current(self) -> CurrentConfig:
        detected = super().current()
        is_shared = "importance" in self.gp.unavailable
        ax_kernels = {f"Default{name}": Kernel(nu, is_shared) for nu, name in SMOOTHNESSES.items()}
        kernel = detected.kernel or ax_kernels.get(self.gp.description["kernel"])
        return CurrentConfig(kernel, detected.transform or _AX_TRANSFORM, detected.noise)

    def transforms(self) -> list[Transform]:
        gp = self.gp
        current = self.current().transform
        if current == _AX_TRANSFORM:
            return [_AX_TRANSFORM]
        # This candidate separates the gain of disabling Winsorize from the gain of a transform.
        is_clipped = not np.allclose(gp.to_model.forward(gp.data.values), gp.y, atol=1e-6)
        candidates = super().transforms()
        return [*candidates, _UNCLIPPED] if is_clipped and current == IDENTITY else candidates

    def encoding(self, fold: Surrogate) -> tuple[Callable[[Array], Array], tuple[int, ...]]:
        return (fold.encode, ()) if self.has_default_inputs else super().encoding(fold)

    def targets(self, fold: Surrogate, transform: Transform) -> tuple[OutcomeMap, Array]:
        """Keep Ax's clipping if only the kernel changes. A new transform replaces the clipping."""
        if transform == self.current().transform:
            return fold.to_model, fold.y
        return super().targets(fold, transform)

    def lines(self, choice: ModelConfig) -> str:
        imports = [
            "from ax.generation_strategy.generation_node import GenerationNode",
            "from ax.generation_strategy.generation_strategy import GenerationStrategy",
            f"from {_MODULAR_PACKAGE}.surrogate import ModelConfig, SurrogateSpec",
            "from botorch.models import SingleTaskGP",
        ]
        lines = [] if self.has_strategy else ["client.configure_generation_strategy()"]
        lines += [
            f"node = client._generation_strategy.nodes_by_name[{self.node_name!r}]",
            "spec = node.generator_specs[0].copy()",
            "options = spec.generator_kwargs",
            *self._format_model_config(choice, imports),
            *self._format_transform_config(choice.transform, imports),
            "node = GenerationNode(node.name, [spec], should_deduplicate=node.should_deduplicate)",
            "strategy = GenerationStrategy(nodes=[node])",
            "client._generation_strategy = strategy"
            if self.is_service_client
            else "client.set_generation_strategy(strategy)",
        ]
        return "\n".join([*sorted(imports), "", *lines])

    def _format_model_config(self, choice: ModelConfig, imports: list[str]) -> list[str]:
        smoothness = choice.kernel.smoothness
        kernel = "DefaultRBFKernel" if math.isinf(smoothness) else "DefaultMaternKernel"
        imports.append(f"from {_MODULAR_PACKAGE}.kernels import {kernel}")
        options: dict[str, float | None] = {} if math.isinf(smoothness) else {"nu": smoothness}
        if choice.kernel.is_shared:
            options["ard_num_dims"] = None
        lines = ["config = ModelConfig(", "    botorch_model_class=SingleTaskGP,"]
        lines += [f"    covar_module_class={kernel},", f"    covar_module_options={options},"]
        if choice.noise == "fitted" and self.gp.data.variances is not None:
            start = self.routine(1).noise.start
            imports += [
                "from gpytorch.constraints import Interval",
                "from gpytorch.likelihoods import GaussianLikelihood",
                "from gpytorch.priors import LogNormalPrior",
            ]
            lines += [
                "    likelihood_class=GaussianLikelihood,  # in place of the stated noise",
                "    likelihood_options={",
                f"        'noise_prior': LogNormalPrior{NOISE_PRIOR},",
                "        'noise_constraint': Interval("
                f"{MIN_NOISE_VARIANCE}, 100.0, transform=None, initial_value={start:.6f}),",
                "    },",
            ]
        return [
            *lines,
            ")",
            "surrogate = options.setdefault('surrogate_spec', SurrogateSpec())",
            f"surrogate.metric_to_model_configs[{self.signature!r}] = [config]",
        ]

    def _format_transform_config(self, transform: Transform, imports: list[str]) -> list[str]:
        is_new = transform != self.current().transform
        if is_new and self.is_in_weighted_sum and transform != _UNCLIPPED:
            raise CannotChangeError(
                "Ax cannot transform an outcome that is part of a weighted sum."
            )
        has_sem = self.gp.data.variances is not None
        # LogY also takes the log of mean - 1.96 sem, which no clipping keeps positive.
        is_log_safe = not (has_sem or self.has_invalid_log_threshold)
        is_supported = transform in (IDENTITY, _UNCLIPPED) or (transform == LOG and is_log_safe)
        if is_new and not is_supported:
            raise CannotChangeError(
                "Ax cannot make this transform safely: a new client could report "
                f"`{self.format_scalar_transform(transform)}`, as a bare number, for all trials."
            )
        if self.has_default_inputs and not is_new:
            return []
        lines = []
        if not self.has_default_inputs or transform == LOG:
            imports.append("from ax.adapter.registry import MBM_X_trans, Y_trans")
            lines.append("transforms = options.setdefault('transforms', MBM_X_trans + Y_trans)")
        if not self.has_default_inputs:
            imports.append("from ax.adapter.transforms.one_hot import OneHot")
            lines += ["if OneHot not in transforms:", "    transforms[:] = MBM_X_trans + Y_trans"]
        if not is_new:
            return lines
        name = repr(self.signature)
        imports.append("from ax.generators.winsorization_config import WinsorizationConfig")
        lines += [
            "configs = options['transform_configs'] = options.get('transform_configs') or {}",
            "clipping = configs.setdefault('Winsorize', {}).setdefault('winsorization_config', {})",
        ]
        if transform == LOG:
            cutoff = self.get_log_cutoff()
            lines += [
                f"# LogY rejects results of 0 or less, so this clips them at {cutoff:g}.",
                f"clipping[{name}] = WinsorizationConfig(",
                f"    lower_quantile_margin=0.99, lower_boundary={cutoff:g}",
                ")",
            ]
        else:
            lines.append(f"clipping[{name}] = WinsorizationConfig()  # clips nothing")
        if transform == _UNCLIPPED:
            return lines
        if transform == IDENTITY:
            return [*lines, f"configs['LogY']['metrics'].remove({name})"]
        imports.append("from ax.adapter.transforms.log_y import LogY")
        return [
            *lines,
            "if LogY not in transforms:",
            "    transforms.insert(-1, LogY)  # before StandardizeY",
            "logged = configs.setdefault('LogY', {'metrics': [], 'match_ci_width': True})",
            f"logged['metrics'].append({name})",
        ]
