"""torch's Adam, with state that keeps its addresses, as a CUDA graph requires."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from models.recurrent import from_stored_layout, to_stored_layout
from models.tensor_files import Tensors

STATE_FIELDS = ("step", "exp_avg", "exp_avg_sq")  # as torch names them


class Adam(torch.optim.Adam):
    """Fused Adam, whose learning rate is a device scalar and whose gradients are one flat tensor.

    Args:
        parameters: by name. Those that need no gradient are ignored.
    """

    # The wrappers of these methods import torch's compiler, which adds over a second to every run.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)
    _step_unwrapped = inspect.unwrap(torch.optim.Adam.step)

    def __init__(self, parameters: Mapping[str, Tensor], lr: float) -> None:
        self._named = {name: value for name, value in parameters.items() if value.requires_grad}
        self.parameters = list(self._named.values())
        self.lr = self.parameters[0].new_tensor(lr)
        super().__init__(self.parameters, lr, eps=1e-5, fused=True, capturable=self.lr.is_cuda)
        self.param_groups[0]["lr"] = self.lr
        sizes = [parameter.numel() for parameter in self.parameters]
        self._flat_gradient = self.lr.new_zeros(sum(sizes))
        for parameter, part in zip(self.parameters, self._flat_gradient.split(sizes), strict=True):
            parameter.data = parameter.data.contiguous()  # fused Adam pairs elements by address
            parameter.grad = part.view_as(parameter)
            self.state[parameter] = {
                field: torch.zeros_like(self.lr if field == "step" else parameter)
                for field in STATE_FIELDS
            }

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor, max_norm: float) -> Tensor:
        """Take a step on the flat `gradient` of `parameters`. Return its norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        torch.div(gradient, (norm / max_norm).clamp(min=1), out=self._flat_gradient)
        self._step_unwrapped()
        return norm

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load in place, for RLlib's checkpoints. torch would replace the state and `lr`."""
        for index, fields in state_dict["state"].items():
            for field, value in fields.items():
                self.state[self.parameters[index]][field].copy_(value)

    def get_state_tensors(self, field: str) -> Tensors:
        """Return the live tensors of one of STATE_FIELDS, by parameter name."""
        return {name: self.state[parameter][field] for name, parameter in self._named.items()}

    def export_state(self) -> Tensors:
        """Return the state under the keys FIELD/NAME, with the names of agent files."""
        return {
            f"{field}/{name}": tensor
            for field in STATE_FIELDS
            for name, tensor in to_stored_layout(self.get_state_tensors(field)).items()
        }

    def import_state(self, tensors: Tensors) -> None:
        """Load the result of `export_state` in place. What is missing restarts from zero."""
        for field in STATE_FIELDS:
            stored = from_stored_layout(select_prefixed(tensors, f"{field}/"))
            for name, tensor in self.get_state_tensors(field).items():
                tensor.copy_(stored[name]) if name in stored else tensor.zero_()


def select_prefixed(tensors: Tensors, prefix: str) -> Tensors:
    """Return the tensors whose keys start with `prefix`, without it."""
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
