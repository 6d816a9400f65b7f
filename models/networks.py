"""The policy and value network."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any, Self

import torch
from gymnasium.spaces import Dict
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from footsiesgym.batch import GameSpec
from footsiesgym.errors import InputError
from models.action_scoring import ActionScoringHead
from models.architecture import Architecture, Precision
from models.distributions import DistributionFactory
from models.encoders import MLP, build_encoder
from models.preprocessing import ObservationPreprocessor
from models.recurrent import LSTMCore, from_stored_layout, to_stored_layout
from models.tensors import CPU, Columns, list_leaves, map_leaves, seed_torch, to_tensors


class ActorCritic(nn.Module):
    """A preprocessor, an encoder, an optional LSTM, and a linear head for the policy and the value.

    The head receives the encoder's features beside the LSTM's outputs, so whatever needs no
    recurrent state is learned as quickly as without one. The attribute names `trunk` (the encoder),
    `lstm`, `head` and `scorer` are stored in agent files.

    Attributes:
        create_distribution: builds the action distribution from `action_dist_inputs` and a mask.
        state_size: the width of `state_in` and `state_out`, or 0 without an LSTM.
        input_dtype: the dtype in which inputs can be kept without changing the outputs, if that is
            narrower than their own.
    """

    def __init__(self, architecture: Architecture, spec: GameSpec) -> None:
        super().__init__()
        self.architecture = architecture.to_architecture()
        self.preprocessor = ObservationPreprocessor(architecture, spec)
        self.create_distribution = DistributionFactory(spec.action_space)
        self.state_size = 2 * architecture.memory
        self.device, self.use_bf16 = CPU, False
        self.input_dtype: torch.dtype | None = None
        self.scorer = ActionScoringHead(spec, architecture.scorer) if architecture.scorer else None
        encoder_space: Any = self.preprocessor.space
        policy_size = self.create_distribution.input_size
        if self.scorer is not None:
            encoder_space = Dict(self.scorer.drop_action_features(encoder_space.spaces))
            policy_size = self.scorer.context_size
        self.trunk, feature_count = build_encoder(architecture, encoder_space)
        self.lstm = LSTMCore(feature_count, architecture.memory) if architecture.memory else None
        self.head = nn.Linear(feature_count + architecture.memory, policy_size + 1)
        self._head_sizes = [policy_size, 1]

    @classmethod
    def create(cls, architecture: Architecture, spec: GameSpec, seed: int) -> Self:
        """Build a network with orthogonal weights and a policy close to uniform.

        A user's encoder keeps its own initialization.
        """
        with seed_torch(seed), torch.no_grad():
            network = cls(architecture, spec)
            for layer in () if architecture.is_custom else network.trunk.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    nn.init.orthogonal_(layer.weight, 2**0.5)
                    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
            if network.lstm is not None:
                network.lstm.reset_parameters()
            nn.init.orthogonal_(network.head.weight)[:-1] *= 0.01
            network.head.bias.zero_()
            if network.scorer is not None:
                network.scorer.reset_parameters()
        return network

    def forward(self, batch: Columns) -> dict[str, Tensor]:
        """Compute the outputs for rollouts, training, evaluation and ONNX export alike.

        Args:
            batch: "obs" [batch, ...] holds outputs of `preprocessor`, which a rollout computes once
                and training reuses. With an LSTM, it also has the keys of `LSTMCore.forward`.

        Returns:
            "action_dist_inputs" [batch, input] before any mask and "vf_preds" [batch], in float32;
            "embeddings" [batch, feature], the head's input; and with an LSTM, "state_out", unless
            the sequences are packed.
        """
        inputs, scorer, outputs = batch["obs"], self.scorer, {}
        embeddings = self._encode(inputs)
        if self.lstm is not None:
            features = embeddings.float()
            recurrent_features, state = self.lstm(features, batch)
            outputs = {} if state is None else {"state_out": state}
            embeddings = torch.cat([features, recurrent_features], dim=1)
        with self._autocast():
            # As [output, batch], the narrow product and the softmax after it are twice as fast.
            head = self.head
            transposed = torch.addmm(head.bias.unsqueeze(1), head.weight, embeddings.T)
        policy, values = transposed.float().split_with_sizes(self._head_sizes)
        return outputs | {
            "action_dist_inputs": policy.T if scorer is None else scorer(inputs, policy.T),
            "vf_preds": values.squeeze(0),
            "embeddings": embeddings,
        }

    def set_device_and_precision(self, device: torch.device, precision: Precision) -> Self:
        """Move the network, and choose the precision that it computes in. Weights stay float32."""
        self.device = device
        self.use_bf16 = has_fast_bf16(device) if precision == "auto" else precision == "bf16"
        casts_inputs = self.use_bf16 and isinstance(self.trunk, MLP) and self.trunk.has_flat_inputs
        self.input_dtype = torch.bfloat16 if casts_inputs else None
        return self.to(device)

    def export_weights(self) -> dict[str, Tensor]:
        """Return the tensors as agent files name them. They can share the network's memory."""
        return to_stored_layout(self.state_dict())

    def import_weights(self, weights: Mapping[str, Tensor], assign: bool = False) -> None:
        """Load the result of `export_weights`: in place, or with `assign` by reference."""
        self.load_state_dict(from_stored_layout(weights), assign=assign)

    def set_policy_mode(self) -> Self:
        """Make the outputs a function of the weights and of each row's own inputs.

        PPO's ratios compare the outputs in an update with those in the rollout. So both use
        evaluation mode, in which dropout is off and batch normalization has fixed statistics.
        """
        for module in self.eval().modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has a backward pass in training mode only
                module.training, module.dropout = True, 0.0
        return self

    @torch.no_grad()
    def update_running_statistics(self, inputs: Any) -> None:
        """Run the encoder on `inputs` [batch, ...], with the modules that own buffers training."""
        for module in self.trunk.train().modules():
            module.training &= any(True for _ in module.buffers(recurse=False))
        self._encode(inputs)
        self.set_policy_mode()

    def _encode(self, inputs: Any) -> Tensor:
        if self.scorer is not None:
            inputs = self.scorer.drop_action_features(inputs)
        with self._autocast():
            return self.trunk(inputs)

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        if not self.use_bf16:
            return contextlib.nullcontext()
        # With its cache enabled, autocast can keep using the weights from before an update.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)


def check_rebuildable(architecture: Architecture, spec: GameSpec) -> None:
    """Refuse unsupported spaces, and a user's module whose outputs its weights do not determine."""
    original = ActorCritic.create(architecture, spec, 0).eval()
    if not architecture.is_custom:
        return
    for name, weight in original.named_parameters():
        if weight.dtype is not torch.float32:
            raise InputError(
                f"{architecture.name} has the parameter {name} in {weight.dtype}. Keep them all in "
                "float32: model.precision chooses what it computes in."
            )
    rebuilt = ActorCritic.create(architecture, spec, 1).eval()
    rebuilt.load_state_dict(original.state_dict())
    space = copy.deepcopy(batch_space(original.preprocessor.space, 8))
    space.seed(0)
    inputs, other_inputs = to_tensors([space.sample(), space.sample()])
    expected = _embed_inputs(original, inputs, seed=0)
    if not torch.allclose(_embed_inputs(rebuilt, inputs, seed=0), expected, equal_nan=True):
        raise InputError(
            f"{architecture.name} keeps random values that are not in its state_dict, so an agent "
            "file could not restore it. Make each a parameter, or use register_buffer."
        )
    # The first half of the rows again, with other rows after them and other random numbers.
    mixed = map_leaves(lambda first, other: torch.cat([first[:4], other[4:]]), inputs, other_inputs)
    actual = _embed_inputs(original, mixed, seed=1)
    if not torch.allclose(actual[:4], expected[:4], rtol=1e-4, atol=1e-5, equal_nan=True):
        raise InputError(
            f"In evaluation mode, the features of {architecture.name} are random or depend on the "
            "other rows of a batch, which would corrupt PPO's ratios. Pass training=self.training "
            "to dropout, and keep track_running_stats=True in batch normalization."
        )


@torch.no_grad()
def _embed_inputs(network: ActorCritic, inputs: Any, seed: int) -> Tensor:
    state = torch.zeros(len(list_leaves(inputs)[0]), network.state_size)
    with seed_torch(seed):
        return network({"obs": inputs, "state_in": state})["embeddings"]


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether the hardware multiplies in bf16. Emulation is much slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
