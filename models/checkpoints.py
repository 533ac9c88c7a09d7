"""Reading and writing files of tensors. Nothing in a file is ever run."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from meshwb.core.data.atomic import atomic_write
from meshwb.core.errors import InputError
from meshwb.models.cards import SUFFIX, read_header

_HOLDERS = ("model_state_dict", "state_dict", "model", "net")

# Training scripts save their best accuracy beside the weights, often as a NumPy scalar.
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8")),
]


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors of a safetensors or `torch.save` file, and the card's fields that it states."""
    if not path.is_file():
        raise InputError(path, "is not a file")
    if path.suffix.lower() == SUFFIX:
        stated, _ = read_header(path)
        return safetensors.torch.load_file(path), stated
    content = _unpickled(path)
    if not isinstance(content, Mapping):
        raise InputError(path, f"holds a {type(content).__name__}, not named tensors")
    held = next(
        (content[key] for key in _HOLDERS if isinstance(content.get(key), Mapping)), content
    )
    tensors = {str(key): value for key, value in held.items() if isinstance(value, Tensor)}
    if not tensors:
        raise InputError(path, f"holds no tensors; its keys are {list(held)[:8]}")
    return tensors, {}


def _unpickled(path: Path) -> object:
    try:
        with torch.serialization.safe_globals(_NUMPY_SCALARS), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file raises whatever the bytes happen to lead to.
        code = re.search(r"GLOBAL ([\w.]+)", str(error))
        if code and isinstance(error, pickle.UnpicklingError):
            cause = (
                f"could only be loaded by running {code[1]}; save the model's state_dict() alone"
            )
        else:
            cause = f"is damaged, or is no PyTorch checkpoint ({type(error).__name__})"
        raise InputError(path, cause) from None


def write_checkpoint(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    copies = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(copies, metadata))
