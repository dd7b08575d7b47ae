"""Named weights and optimiser moments, torch's or NumPy's, as checkpoints and snapshots hold them."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np

from thrust_rl_core.archive import check_tensor
from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError

Weight: TypeAlias = Any  # a torch tensor or a NumPy array that training changes in place


class Optimiser(Protocol):
    def tensors(self) -> Mapping[str, Weight]: ...


def weights_of(networks: Any) -> dict[str, Weight]:
    """Return views of a torch module's parameters and float buffers."""
    tensors = dict(networks.named_parameters()) | dict(networks.named_buffers())
    return {name: tensor.detach() for name, tensor in tensors.items() if str(tensor.dtype) == "torch.float32"}


def named_tensors(weights: Mapping[str, Weight], optimisers: Iterable[Optimiser] = ()) -> dict[str, Weight]:
    """Name every weight and optimiser moment by its layer, whatever the layout in memory."""
    tensors = {f"weights/{name}": weight for name, weight in weights.items()}
    for optimiser in optimisers:
        tensors |= {f"adam/{name}": tensor for name, tensor in optimiser.tensors().items()}
    return tensors


def copy_out(tensors: Mapping[str, Weight]) -> dict[str, Array]:
    return {
        name: (each if isinstance(each, np.ndarray) else each.numpy(force=True)).copy()
        for name, each in tensors.items()
    }


def copy_in(tensors: Mapping[str, Weight], arrays: Mapping[str, Array]) -> None:
    """Overwrite the tensors, and refuse arrays that belong to other networks."""
    saved = {name: array for name, array in arrays.items() if name.startswith(("weights/", "adam/"))}
    if mismatch := difference(shapes_of(saved), shapes_of(tensors)):
        raise FormatError(f"its networks differ from this run's: {mismatch}")
    for name in tensors:
        check_tensor(arrays[name], np.int64 if name.endswith("/steps") else np.float32, name)
        if name.endswith(("/square", "/steps")) and (arrays[name] < 0).any():
            raise FormatError(f"its {name} is negative")
    assign(tensors, arrays)


def assign(tensors: Mapping[str, Weight], arrays: Mapping[str, Array]) -> None:
    for name, tensor in tensors.items():
        if isinstance(tensor, np.ndarray):
            tensor[...] = arrays[name]
        else:
            tensor.detach().copy_(tensor.new_tensor(arrays[name]))


def shapes_of(tensors: Mapping[str, Weight]) -> dict[str, object]:
    return {name: tuple(tensor.shape) for name, tensor in tensors.items()}


def difference(theirs: Mapping[str, object], ours: Mapping[str, object]) -> str | None:
    for name in (*ours, *theirs):
        if theirs.get(name) != ours.get(name):
            return f"{name} is {theirs.get(name, 'absent')} in place of {ours.get(name, 'absent')}"
    return None
