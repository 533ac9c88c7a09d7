"""The linear, batch norm and activation layer that the point networks and MeshNet are built of."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshwb.core.parallel import on_cpu
from meshwb.models.ops.matmul_max import frozen_dense, matmul_max
from meshwb.models.ops.packed_weight import PackedWeight
from meshwb.models.ops.precision import linear


class LinearBNAct(nn.Module):
    """A linear layer on the last axis, an optional batch norm, and a leaky ReLU.

    `key` and `norm_key` name the linear layer and the batch norm in the checkpoint, so that a
    network can keep the key layout of a public repository. Without a `norm_key` there is no batch
    norm. Where that repository uses a 1×1 convolution, the stored weight has `kernel_axes` more
    axes of length 1. `slope` is the negative slope: 0 gives a ReLU, and 1 no activation.
    """

    min_bf16_width = 64
    """The fewest input channels for which a CPU trains this layer in bfloat16."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        key: str,
        norm_key: str | None = None,
        *,
        slope: float = 0,
        kernel_axes: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        initial = nn.Linear(inputs, outputs, bias)
        self.weight = initial.weight
        self.bias = initial.bias
        self.norm = nn.BatchNorm1d(outputs) if norm_key else None
        self.key = key
        self.norm_key = norm_key
        self.kernel_axes = kernel_axes
        self.slope = slope
        self._packed: PackedWeight | None = None

    def forward(self, rows: Tensor) -> Tensor:
        """Map (B, inputs) or (G, N, inputs) to the same shape with `outputs` channels."""
        flat = rows.flatten(0, -2)
        if self._packed and rows.ndim > 2 and on_cpu(rows):
            out = frozen_dense(flat, self._packed, self.bias, self.slope)
        else:
            out = linear(flat, self.weight, self.bias, self.min_bf16_width)
            out = self.activation(out if self.norm is None else self.norm(out))
        return out.unflatten(0, rows.shape[:-1]) if rows.ndim > 2 else out

    def max_pool(self, rows: Tensor, exact: bool, norm_stride: int = 1) -> Tensor:
        """Apply the layer to (G, N, inputs), and return its maximum over N as (G, outputs).

        The (G, N, outputs) activations are never stored. See `PackedWeight.matmul_max` for `exact`.
        Training estimates the batch norm's statistics from every `norm_stride`-th row.
        """
        sample = rows.flatten(0, 1)[::norm_stride] if self.training else None
        weight, bias = self.fused_affine(sample)
        return self.activation(matmul_max(rows, self._packed or PackedWeight(weight), exact) + bias)

    def scale_initial_output(self, factor: float) -> None:
        """Initialise the batch norm's weight. A small one makes a residual block train sooner."""
        assert self.norm is not None
        nn.init.constant_(self.norm.weight, factor)

    def activation(self, values: Tensor) -> Tensor:
        """Apply the activation in place. Avoid passing a view, which makes autograd slow."""
        return values if self.slope == 1 else functional.leaky_relu_(values, self.slope)

    def fused_affine(self, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of the linear layer with the batch norm fused into it.

        The norm uses its running statistics, unless a training `batch` (..., inputs) is given.
        The batch's statistics also update the running statistics.
        """
        norm = self.norm
        weight = self.weight
        if norm is None:
            return weight, self.bias
        mean = norm.running_mean
        variance = norm.running_var
        assert mean is not None and variance is not None and norm.momentum is not None
        if batch is not None:
            running = (mean, variance)
            mean, variance = self._output_moments(batch.flatten(0, -2))
            for running_value, batch_value in zip(running, (mean, variance), strict=True):
                running_value.lerp_(batch_value.detach(), norm.momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        shift = -mean if self.bias is None else self.bias - mean
        return weight * scale[:, None], shift * scale + norm.bias

    def _output_moments(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance (outputs,) of the linear layer over rows (R, inputs).

        If the layer widens its input, the inputs' covariance is cheaper than the outputs.
        """
        input_mean = rows.mean(dim=0)
        centred = rows - input_mean
        outputs, inputs = self.weight.shape
        if outputs > inputs:
            squares = (self.weight @ linear(centred.T, centred.T) * self.weight).sum(dim=1).relu()
        else:
            squares = linear(centred, self.weight).square().sum(dim=0)
        return functional.linear(input_mean, self.weight, self.bias), squares / len(rows)

    @torch.no_grad()
    def fuse_norm(self) -> None:
        """Fuse the batch norm into the linear layer permanently, for inference."""
        self.weight, self.bias = (nn.Parameter(part.detach()) for part in self.fused_affine())
        self.norm = None
        self._packed = PackedWeight(self.weight)

    def checkpoint_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield views of this layer's tensors, with the keys and shapes of the checkpoint."""
        yield f"{self.key}.weight", self.weight.data[(..., *[None] * self.kernel_axes)]
        if self.bias is not None:
            yield f"{self.key}.bias", self.bias.data
        if self.norm is not None:
            for name in ("weight", "bias", "running_mean", "running_var"):
                yield f"{self.norm_key}.{name}", getattr(self.norm, name).data


def linear_layers(network: nn.Module) -> list[LinearBNAct]:
    """Return every `LinearBNAct` in a network."""
    return [module for module in network.modules() if isinstance(module, LinearBNAct)]


def checkpoint_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return views of all a network's tensors, under their checkpoint keys.

    A `LinearBNAct` chooses its own keys. Other modules keep those of `state_dict()`.
    """
    modules = network.named_modules(remove_duplicate=False)
    layer_prefixes = tuple(
        f"{name}." for name, module in modules if isinstance(module, LinearBNAct)
    )
    pairs = [pair for layer in linear_layers(network) for pair in layer.checkpoint_tensors()]
    for key, tensor in network.state_dict().items():
        if not key.startswith(layer_prefixes) and not key.endswith("num_batches_tracked"):
            pairs.append((key, tensor))
    weights = dict(pairs)
    if len(weights) < len(pairs):
        raise ValueError(f"two tensors of {type(network).__name__} have the same key")
    return weights


def make_head(*layers: LinearBNAct, dropout: float) -> nn.Sequential:
    """Chain the layers into a classification head, with dropout between them."""
    return nn.Sequential(*[part for layer in layers for part in (nn.Dropout(dropout), layer)][1:])
