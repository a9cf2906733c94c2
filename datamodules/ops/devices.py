"""What a device lacks, and what stands in for it there. Of those that we know, MPS lacks most."""

from collections.abc import Collection
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

Form = torch.dtype | torch.layout

_NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}
_LACKING_ON_MPS: dict[Form, str] = {
    torch.float64: "float64 is delivered as float32",
    torch.complex128: "complex128 is delivered as complex64",
    torch.sparse_csr: "sparse CSR is delivered as COO",
}


def lacks(device: torch.device | str, form: Form) -> bool:
    """Whether `device` cannot hold a tensor of this dtype or layout."""
    return form in _LACKING_ON_MPS and torch.device(device).type == "mps"


def substitutions(device: torch.device, forms: Collection[Form]) -> list[str]:
    """Say in words what becomes of those of `forms` that `device` lacks."""
    return [text for form, text in _LACKING_ON_MPS.items() if form in forms and lacks(device, form)]


def to_device(tensor: Tensor, device: torch.device | str, **options: bool) -> Tensor:
    """`tensor.to(device)`, in the nearest dtype and layout that the device has."""
    if lacks(device, tensor.dtype):
        tensor = tensor.to(_NARROWER[tensor.dtype])
    if lacks(device, tensor.layout):
        tensor = tensor.to_sparse_coo()
    return tensor.to(device, **options)  # type: ignore[call-overload, no-any-return]


def sparse_rows(offsets: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A CSR matrix of these parts, or the same matrix as COO on a device that lacks CSR."""
    if not lacks(values.device, torch.sparse_csr):
        return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)
    rows = torch.repeat_interleave(offsets.diff(), output_size=len(columns))
    cells = torch.stack([rows, columns]).long()
    return torch.sparse_coo_tensor(cells, values, shape, is_coalesced=True, check_invariants=False)


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """The values of a tensor on any device. NumPy lacks bfloat16, so that becomes float32."""
    on_host = tensor.detach().cpu()
    return (on_host.float() if on_host.dtype == torch.bfloat16 else on_host).numpy(force=True)
