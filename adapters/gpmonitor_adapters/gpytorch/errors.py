"""Errors for models that cannot be read."""


def make_unsupported_error(model: object, feature: str) -> TypeError:
    """Return the error for a model that has an unsupported `feature`, given as a noun phrase."""
    return TypeError(
        f"gpmonitor cannot read this {type(model).__name__}, which has {feature}. It reads exact "
        "GPs with Gaussian noise, whitened or unwhitened variational GPs with a Gaussian, "
        "Bernoulli or Poisson likelihood, PairwiseGP, and lists of these."
    )


def make_unfitted_error(model: object, symptom: str) -> ValueError:
    """Return the error for an unfitted model. `symptom` completes "This model has ..."."""
    return ValueError(
        f"This {type(model).__name__} has {symptom}. gpmonitor reads a BoTorch or GPyTorch model "
        "after it has been fitted to data."
    )
