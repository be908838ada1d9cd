"""Extracts the hyperparameters of BoTorch's SingleTaskGP, which Ax also uses."""

import numpy as np
from botorch.models import ModelListGP
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel


def extract_outputs(model) -> list[tuple[dict, np.ndarray, np.ndarray]]:
    """Return, for each output, the hyperparameters and the transformed inputs and targets."""
    if isinstance(model, ModelListGP):
        return [output for member in model.models for output in extract_outputs(member)]
    kernel, output_count = model.covar_module, model.num_outputs

    def split_outputs(tensor):
        return tensor.detach().numpy().reshape(output_count, -1)

    variances = np.ones((output_count, 1))
    if isinstance(kernel, ScaleKernel):
        kernel, variances = kernel.base_kernel, split_outputs(kernel.outputscale)
    if not isinstance(kernel, MaternKernel | RBFKernel):
        raise TypeError(f"Expected a MaternKernel or an RBFKernel, got {type(kernel).__name__}.")
    model.eval()  # In this mode, train_inputs have been through the input transform.
    x = model.train_inputs[0].numpy()
    return [
        (
            {
                "smoothness": getattr(kernel, "nu", "inf"),
                "lengthscales": split_outputs(kernel.lengthscale)[index].tolist(),
                "variance": variances[index].item(),
                "constant": split_outputs(model.mean_module.constant)[index].item(),
                "noise": split_outputs(model.likelihood.noise)[index].item(),
            },
            x.reshape(-1, *x.shape[-2:])[0],
            split_outputs(model.train_targets)[index],
        )
        for index in range(output_count)
    ]
