"""A weight matrix packed for the GEMM micro-kernel, and the products that use it."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from meshwb.core.jit import Array
from meshwb.core.parallel import as_array, on_cpu, run_kernel
from meshwb.models.ops import cpu_kernels, gemm_microkernel
from meshwb.models.ops.indexing import flat_indices, gather_rows, split_groups
from meshwb.models.ops.precision import has_bfloat16


class PackedWeight:
    """A constant weight (C, K), with a cache of the packed forms that the CPU kernels read."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def matmul_max(self, rows: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        """Return the maximum and the argmax over N of `rows @ weight.T`, both (G, C).

        `rows` is (G, N, K). Unless `exact`, a CPU multiplies 16-bit integers and CUDA finds the
        argmax in bfloat16, so a row within rounding error of the maximum may be chosen.
        """
        groups, size, depth = rows.shape
        if not on_cpu(rows):
            use_bf16 = not exact and size > depth and has_bfloat16(rows)
            parts = [
                self._device_matmul_max(r, use_bf16)
                for (r,) in split_groups(size * len(self.weight), rows)
            ]
            if len(parts) == 1:
                return parts[0]
            values, argmax = map(torch.cat, zip(*parts, strict=True))
            return values, argmax
        array = as_array(rows)
        maxima = np.empty((groups, len(self.weight)), array.dtype)
        indices = np.empty(maxima.shape, np.int64)
        if exact or depth % 2:
            run_kernel(partial(cpu_kernels.matmul_max, self._panels), array, maxima, indices)
        else:
            (panels, weight_scales) = self._quantized_panels
            (pairs, scales) = _quantize(array)
            run_kernel(partial(cpu_kernels.matmul_max, panels), pairs, maxima, indices)
            maxima *= scales * weight_scales
        return torch.from_numpy(maxima), torch.from_numpy(indices)

    def matmul_max_backward(self, grad_out: Tensor, argmax: Tensor, size: int) -> Tensor:
        """Return the gradient (G, size, K) of the rows, given that of the maxima (G, C)."""
        groups = len(argmax)
        depth = self.weight.shape[1]
        if on_cpu(argmax):
            rows = grad_out.new_zeros(groups, size, depth)
            kernel = partial(cpu_kernels.matmul_max_backward, as_array(self.weight))
            run_kernel(kernel, as_array(grad_out), argmax.numpy(), rows.numpy())
            return rows
        ordered, channels = flat_indices(argmax, size).sort(dim=1, stable=True)
        every_row = torch.arange(groups * size, device=argmax.device)
        return functional.embedding_bag(
            channels.flatten(),
            self.weight.detach(),
            torch.searchsorted(ordered.flatten(), every_row),
            mode="sum",
            per_sample_weights=grad_out.gather(1, channels).flatten(),
        ).view(groups, size, depth)

    def dense(self, rows: Tensor, bias: Tensor, slope: float) -> Tensor:
        """Apply the weight, `bias` and a leaky ReLU to rows (R, K) on a CPU, giving (R, C)."""
        out = rows.new_empty(len(rows), len(bias))
        factor = np.full(1, slope, self._panels.dtype)
        kernel = partial(cpu_kernels.dense, self._panels, as_array(bias), factor)
        run_kernel(kernel, as_array(rows), out.numpy())
        return out

    def dense_backward(self, out: Tensor, grad_out: Tensor, slope: float) -> Tensor:
        """Return the gradient (R, K) of the input of `dense`, given its output `out` (R, C)."""
        rows = out.new_zeros(len(out), self.weight.shape[1])
        factor = np.full(1, slope, self._panels.dtype)
        kernel = partial(cpu_kernels.dense_backward, self._transposed_panels, factor)
        run_kernel(kernel, as_array(out), as_array(grad_out), rows.numpy())
        return rows

    def _device_matmul_max(self, rows: Tensor, use_bf16: bool) -> tuple[Tensor, Tensor]:
        if not use_bf16:
            values, argmax = functional.linear(rows, self.weight).max(dim=1)
            return values, argmax
        argmax = (self.weight.bfloat16().expand(len(rows), -1, -1) @ rows.bfloat16().mT).argmax(2)
        return (gather_rows(rows, argmax) * self.weight).sum(dim=2), argmax

    @cached_property
    def _panels(self) -> Array:
        return gemm_microkernel.pack_panels(as_array(self.weight))

    @cached_property
    def _transposed_panels(self) -> Array:
        return gemm_microkernel.pack_panels(as_array(self.weight.T))

    @cached_property
    def _quantized_panels(self) -> tuple[Array, Array]:
        pairs, scales = _quantize(as_array(self.weight)[:, None])
        return gemm_microkernel.pack_panels(pairs[:, 0]), scales[:, 0]


def _quantize(rows: Array) -> tuple[Array, Array]:
    """Quantize floats (G, N, K) to pairs of int16 (G, N, K / 2), with each group's scale (G, 1)."""
    quantized = np.empty(rows.shape, np.int16)
    scales = np.empty((len(rows), 1), rows.dtype)
    run_kernel(cpu_kernels.quantize_rows, rows, quantized, scales)
    return quantized.view(np.int32), scales
