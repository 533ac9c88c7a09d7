"""A second device for torch that computes on the CPU, but refuses and waits as CUDA does.

Its tensors are plain ones on torch's spare backend, over memory that a CPU tensor owns. Each
operation that has a CPU kernel runs that kernel on the same memory. Importing this registers the
backend for good and makes it torch's accelerator, so it cannot share a process with real CUDA.
"""

from collections import Counter
from functools import partial

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._pytree import tree_map

aten = torch.ops.aten

waits = Counter()
"""By operation: how often a GPU's host would have waited for all the work that it has queued."""
launches = Counter()
"""By operation: how often it would have started a kernel, or more than one."""

_READS_VALUES = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "histc"),
    *("_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"),
    *("_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq"),
}
_INDEXING = {"index", "_index_put_impl_"}
_TAKES_HOST_SCALARS = {"fill_", "masked_fill_", *_INDEXING}
"""As every pointwise operation does."""
_CPU = torch.DispatchKeySet(torch.DispatchKey.CPU)


def _over(storage, like):
    """A tensor that is laid out as `like` is, on other storage."""
    layout = like.shape, like.stride()
    if storage.device.type == "cpu":
        return torch.empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), *layout)
    tensor = torch._C._acc.create_empty_tensor((0,), like.dtype)
    aten.set_.source_Storage_storage_offset.redispatch(_CPU, tensor, storage, 0, (0,), (1,))
    return aten.as_strided.default.redispatch(_CPU, tensor, *layout, like.storage_offset())


def _storage_for(host):
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), DEVICE, memory.nbytes()
    )
    storage.memory = memory
    return storage


def _to_host(value):
    if isinstance(value, list | tuple):
        return [_to_host(each) for each in value]
    if isinstance(value, Tensor) and not value.is_cpu:
        return _over(value.untyped_storage().memory, value)
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _to_device(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_to_device, value))
    return _over(_storage_for(value), value) if isinstance(value, Tensor) else value


def _tensors(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _check_devices(op, name, args, kwargs):
    if name in _INDEXING:  # Indices on the host are copied over, and masks are counted.
        waits[name] += sum(i.is_cpu or i.dtype == torch.bool for i in _tensors(args[1]))
        args = [args[0], *args[2:]] if not args[0].is_cpu else args
    scalars = name in _TAKES_HOST_SCALARS or torch.Tag.pointwise in op.tags
    for tensor in _tensors([*args, *kwargs.values()]):
        written = tensor is kwargs.get("out") or (name.endswith("_") and tensor is args[0])
        if tensor.is_cpu and (tensor.ndim or written or not scalars):
            raise RuntimeError(f"{op}: expected all tensors on {DEVICE}, but one is on the CPU")


def _check_layouts(op, *lists):
    for tensors in zip(*lists, strict=True):
        if len({tensor.squeeze().stride() for tensor in tensors}) > 1:
            raise RuntimeError(f"{op}: a parameter, its gradient and its state differ in layout")


def _run(op, name, *args, **kwargs):
    _check_devices(op, name, args, kwargs)
    if name.startswith("_fused_adam"):
        _check_layouts(op, *args[:4])
    if name in _READS_VALUES:
        waits[name] += 1
    if not name.startswith("empty"):
        launches[name] += 1
    given = [*args, *kwargs.values()]
    hosts = _to_host(given)
    # Torch hands Python a plain number in place of a wrapped one, which needs another overload.
    kernel = op.overloadpacket if torch.Tag.pointwise in op.tags else op
    result = kernel(*hosts[: len(args)], **dict(zip(kwargs, hosts[len(args) :], strict=True)))
    if not op._schema.is_mutable:
        return _to_device(result)
    for tensor, host in zip(_tensors(given), _tensors(hosts), strict=True):
        if (tensor.shape, tensor.data_ptr()) != (host.shape, host.data_ptr()):  # It was resized.
            tensor.data = _to_device(host)
    known = dict(zip(map(id, _tensors(hosts)), _tensors(given), strict=True))
    if isinstance(result, tuple):
        return tuple(known[id(each)] if id(each) in known else _to_device(each) for each in result)
    return known[id(result)] if id(result) in known else _to_device(result)


def _copy(source, target, non_blocking=False):
    crosses = source.is_cpu != target.is_cpu
    if crosses and not non_blocking:
        waits["copy to the host" if target.is_cpu else "copy from the host"] += 1
    launches["copy"] += 1
    _to_host(target).copy_(_to_host(source))
    return target


class _Crossing(torch.autograd.Function):
    """The same tensor on the other side, with no copy and no wait."""

    @staticmethod
    def forward(ctx, tensor):
        return _to_device(tensor.detach()) if tensor.is_cpu else _to_host(tensor)

    @staticmethod
    def backward(ctx, gradient):
        return _Crossing.forward(ctx, gradient)


def _recurrent(op, rows, state, weights, biased, layers, dropout, training, *rest):
    """A whole layer as one kernel which, as cuDNN's, has no gradient outside training."""

    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")

    _check_devices(op, "", [rows, state, weights], {})
    launches["recurrent"] += 1
    hosts = tree_map(_Crossing.apply, [rows, state, weights])
    results = op(*hosts, biased, layers, dropout, training, *rest)
    if results[0].requires_grad and torch.backends.cudnn.enabled and not training:
        results[0].register_hook(refuse)
    return tree_map(_Crossing.apply, results)


def _register():
    library = torch.library.Library("aten", "IMPL")
    titles = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    for title in [*titles, "aten::convolution", "aten::convolution_backward"]:
        if title.startswith("aten::"):
            name, _, overload = title.removeprefix("aten::").partition(".")
            op = getattr(getattr(aten, name), overload or "default")
            kernel = partial(op.redispatch, _CPU) if op.is_view else partial(_run, op, name)
            library.impl(op, kernel, "PrivateUse1")
    library.impl("_copy_from", _copy, "PrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        for op in (aten.gru.input, aten.lstm.input):
            library.impl(op, partial(_recurrent, op), key)
        # With this, `Module.to` keeps a module's parameter objects, as it does for CUDA.
        library.impl("_has_compatible_shallow_copy_type", lambda *tensors: True, key)
    return library


backend_registration._setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE = torch.device("standin", 0)
_LIBRARY = _register()
