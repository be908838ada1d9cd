"""The recommended action for each alert in BoTorch. Tests execute the code in backticks."""

_CORRECT_ROWS = (
    "Correct those rows of train_Y, or delete them from all training tensors, and refit."
)
_CHECK_VARIANCES = "train_Yvar takes variances, not SDs. Leave it out, and the noise is fitted."
_USE_LOG_EI = (
    "To maximize with neither, use `acquisition = qLogNoisyExpectedImprovement(model, train_X)`."
)

REMEDIES = {
    "outlier": _CORRECT_ROWS,
    "drift": _CORRECT_ROWS,
    "noise_increase": "train_Yvar takes a noise variance for every row, old and new.",
    "overconfident": _CHECK_VARIANCES,
    "noise_mismatch": _CHECK_VARIANCES,
    "noise_mismatch/region": "train_Yvar takes a noise variance for every row: `train_Yvar = "
    "torch.full_like(train_Y, other_sd**2); train_Yvar[is_in_region] = region_sd**2`.",
    "unscaled_inputs": "Pass a BoTorch model `input_transform=Normalize(d, bounds=bounds)`.",
    "unscaled_outcome": "Give a BoTorch model unscaled results and a new "
    "`outcome_transform=Standardize(m=1)` for every fit.",
    "fit_failed": "Call fit_gpytorch_mll(mll) and read its warnings. For an exact GP, "
    "`mll = ExactMarginalLogLikelihood(model.likelihood, model)`; for a ModelListGP, "
    "`mll = SumMarginalLogLikelihood(model.likelihood, model)`; for a SingleTaskVariationalGP, "
    "`mll = VariationalELBO(model.likelihood, model.model, num_data=len(train_X))`.",
    "fit_failed/prior": "BoTorch's default model has standardized results and a length scale prior "
    "that suits the dimension: "
    "`model = SingleTaskGP(train_X, train_Y, input_transform=Normalize(d, bounds=bounds))`.",
    "fit_failed/local_optimum": "With inputs in [0, 1] and standardized results, set "
    "`kernel.lengthscale, model.likelihood.noise = 0.05, 0.01` before a second fit, and keep the "
    "fit with the higher marginal likelihood. kernel is the base_kernel of a ScaleKernel.",
    "ill_conditioned": "Leave out train_Yvar and any fixed likelihood, and the noise is fitted.",
    "low_precision": "Rebuild the model after "
    "`train_X, train_Y, bounds = train_X.double(), train_Y.double(), bounds.double()`, "
    "and convert any train_Yvar too.",
    "repeating": "Pass running trials as X_pending. With noisy results, use "
    "`acquisition = qLogNoisyExpectedImprovement(model, train_X, X_pending=X_pending)`.",
    "stale_model": "Inside the loop, append to train_X and train_Y, then run "
    "`model = SingleTaskGP(train_X, train_Y)` with your other arguments, and fit it.",
    "wrong_direction": "BoTorch maximizes. To minimize, negate train_Y, or use "
    "`acquisition = LogExpectedImprovement(model, train_Y.min(), maximize=False)`. If the search "
    "is right, correct the monitor's minimize option, which describes train_Y as the model has it.",
    "over_exploration": "The usual causes are a large beta, and a best_f in other units than "
    f"train_Y. {_USE_LOG_EI}",
    "under_exploration": "The usual causes are bounds of optimize_acqf that differ from those of "
    f"Normalize, a small beta, and a best_f in other units than train_Y. {_USE_LOG_EI}",
    "no_feasible_trial": "A BoTorch constraint callable is negative where it is met. The monitor's "
    "constraints option takes (lower, upper) limits in the units of train_Y.",
    "at_boundary": "Widen the bounds of optimize_acqf, of Normalize and of the monitor.",
}
