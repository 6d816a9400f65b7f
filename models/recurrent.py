"""The recurrent core: torch's LSTM, and the translation of its tensors to their stored names."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from models.tensors import Columns

STORED_NAMES = {
    "lstm.layer.weight_ih_l0": "lstm.from_input.weight",
    "lstm.layer.bias_ih_l0": "lstm.from_input.bias",
    "lstm.layer.weight_hh_l0": "lstm.from_hidden.weight",
}
MODULE_NAMES = {stored: name for name, stored in STORED_NAMES.items()}
SECOND_BIAS = "lstm.layer.bias_hh_l0"  # redundant, so it stays 0 and is not stored


class LSTMCore(nn.Module):
    """An `nn.LSTM` whose state is one tensor [sequence, 2 × unit]: the hidden state, then the cell.

    It computes in fp32, since bf16 would round a cell's small changes away.
    """

    def __init__(self, input_size: int, unit_count: int) -> None:
        super().__init__()
        self.layer = nn.LSTM(input_size, unit_count)
        self.layer.get_parameter("bias_hh_l0").requires_grad_(False).zero_()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Set orthogonal weights, and a bias of 1 on the forget gate."""
        input_weight, hidden_weight, bias, _ = self.layer.parameters()
        nn.init.orthogonal_(input_weight)
        nn.init.orthogonal_(hidden_weight)
        bias.zero_().chunk(4)[1].fill_(1)

    def forward(self, features: Tensor, batch: Columns) -> tuple[Tensor, Tensor | None]:
        """Return the outputs [batch, unit], and each sequence's last state unless they are packed.

        Args:
            features: [batch, input], in time-major order.
            batch: "state_in" is each sequence's first state. Without another key, each sequence
                has one step. With "batch_sizes", sequences are packed as in a `PackedSequence`.
                With "episode_starts", bool [time, sequence], they have equal lengths, and the
                state is zeroed wherever it is True.
        """
        state = batch["state_in"].chunk(2, dim=1)
        if "batch_sizes" in batch:
            return self._unroll_packed(features, batch["batch_sizes"], state), None
        if "episode_starts" not in batch:
            state = self._step(features, state)
            return state[0], torch.cat(state, dim=1)
        keep_masks, outputs = ~batch["episode_starts"].unsqueeze(2), []
        for step_features, keep_mask in zip(
            features.chunk(len(keep_masks)), keep_masks, strict=True
        ):
            state = self._step(step_features, (state[0] * keep_mask, state[1] * keep_mask))
            outputs.append(state[0])
        return torch.cat(outputs), torch.cat(state, dim=1)

    def _unroll_packed(
        self, features: Tensor, batch_sizes: Tensor, state: tuple[Tensor, ...]
    ) -> Tensor:
        """Pad the sequences: on a CPU, the backward pass over packed ones is quadratic in time."""
        is_used = torch.arange(len(state[0])) < batch_sizes.unsqueeze(1)  # [time, sequence]
        positions = is_used.flatten().nonzero().squeeze(1).to(features.device)
        padded = features.new_zeros(is_used.numel(), features.shape[1]).index_copy_(
            0, positions, features
        )
        first_state = tuple(part.unsqueeze(0).contiguous() for part in state)
        outputs, _ = self.layer(padded.unflatten(0, is_used.shape), first_state)
        return outputs.flatten(0, 1).index_select(0, positions)

    def _step(self, features: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """`nn.LSTMCell` on the layer's weights. The layer can neither reset nor be compiled."""
        layer = self.layer
        weights = layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0
        return torch.lstm_cell(features, state, *weights)  # type: ignore[arg-type]


def to_stored_layout(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Translate a network's tensors, or an optimizer's by parameter, to the layout of files."""
    return _translate({key: tensors[key] for key in tensors if key != SECOND_BIAS}, STORED_NAMES)


def from_stored_layout(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Invert `to_stored_layout`."""
    translated = _translate(tensors, MODULE_NAMES)
    if (bias := tensors.get("lstm.from_input.bias")) is not None:
        translated[SECOND_BIAS] = torch.zeros_like(bias)
    return translated


def _translate(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Files order the gates input, forget, output, cell. torch has the last two swapped."""

    def swap_last_gates(tensor: Tensor) -> Tensor:
        if not tensor.ndim:  # an optimizer's step count
            return tensor
        first, second, third, fourth = tensor.tensor_split(4)
        return torch.cat([first, second, fourth, third])

    return {
        names.get(key, key): swap_last_gates(tensor) if key in names else tensor
        for key, tensor in tensors.items()
    }
