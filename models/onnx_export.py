"""An agent as an ONNX model of one step, which takes the game's plain observations."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from footsiesgym.batch import allocate_zeros
from footsiesgym.errors import InputError
from footsiesgym.registry import make_batch
from footsiesgym.utils.validation import to_dict
from models.agent import NetworkAgent
from models.distributions import DiagonalGaussian, mask_logits
from models.networks import ActorCritic
from models.policy import compute_outputs
from models.tensors import to_tensors

FORMAT_VERSION = 1
METADATA_KEY = "footsiesgym"
OPSET = 18
EXAMPLE_ROWS = 2  # torch would take a batch of one for a fixed size
OBSERVATION, RECENT, MEMORY, MASK = "observation", "recent_actions", "memory", "action_mask"


class ExportablePolicy(nn.Module):
    """Adapts `compute_outputs` to the input and output names of docs/export.md."""

    def __init__(self, network: ActorCritic, input_names: list[str]) -> None:
        super().__init__()
        self.network, self._input_names = network, input_names

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        network, inputs = self.network, dict(zip(self._input_names, tensors, strict=True))
        parts = {n.partition(".")[2]: inputs[n] for n in inputs if n.startswith(OBSERVATION)}
        state = {"state_in": inputs[MEMORY]} if MEMORY in inputs else {}
        if RECENT in inputs:  # -1, before the episode's start, matches no action
            one_hot = inputs[RECENT].unsqueeze(2) == torch.arange(network.preprocessor.action_count)
            state["action_history"] = one_hot.flatten(1).float()
        columns = compute_outputs([(network, tensors[0].shape[0])], parts.get("", parts), state)
        distribution = network.create_distribution(columns["action_dist_inputs"])
        if isinstance(distribution, DiagonalGaussian):
            outputs = {"mean": distribution.mean, "log_std": distribution.log_std}
        else:
            outputs = {"logits": mask_logits(columns["action_dist_inputs"], inputs.get(MASK))}
        outputs["value"] = columns["vf_preds"]
        if MEMORY in inputs:
            outputs[f"next_{MEMORY}"] = columns["state_out"]
        return outputs


def export_agent(agent: NetworkAgent) -> Any:
    """Return the agent's policy as an `onnx.ModelProto`."""
    examples = _create_example_inputs(agent)
    policy, tensors = (
        ExportablePolicy(agent.network, list(examples)).eval(),
        tuple(examples.values()),
    )
    try:
        with _suppress_output():
            program = torch.onnx.export(
                policy,
                tensors,
                input_names=list(examples),
                output_names=list(policy(*tensors)),
                dynamic_shapes=(({0: "row"},) * len(tensors),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"torch cannot export {agent.network.architecture.name}: {cause} Its forward must not "
            "branch on a tensor's values or leave torch, and must use x.shape[0] for len(x)."
        ) from None
    assert program is not None
    model = program.model_proto
    _strip_stack_traces(model.graph)
    model.metadata_props.add(
        key=METADATA_KEY, value=json.dumps(_build_metadata(agent), default=to_dict)
    )
    return model


def _create_example_inputs(agent: NetworkAgent) -> dict[str, Tensor]:
    network, rows = agent.network, EXAMPLE_ROWS
    zeros = allocate_zeros(agent.spec.observation_space, (rows,))
    is_dict = isinstance(zeros, dict)
    arrays = (
        {f"{OBSERVATION}.{key}": zeros[key] for key in zeros} if is_dict else {OBSERVATION: zeros}
    )
    if network.preprocessor.history_length:
        arrays[RECENT] = np.zeros((rows, network.preprocessor.history_length), np.int64)
    if network.state_size:
        arrays[MEMORY] = np.zeros((rows, network.state_size), np.float32)
    if _has_masks(agent):
        arrays[MASK] = np.ones((rows, network.create_distribution.input_size), bool)
    return to_tensors(arrays)


def _has_masks(agent: NetworkAgent) -> bool:
    with make_batch(agent.spec.name, **agent.spec.settings, **agent.get_server_config()) as game:
        return game.reset().masks is not None


def _build_metadata(agent: NetworkAgent) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "identity": agent.identity,
        "network": agent.network.architecture,
        "contract": agent.contract,
        "observation_layout": agent.spec.feature_names,
        "actions": agent.spec.action_names,
    }


def _strip_stack_traces(graph: Any) -> None:
    """torch records each node's stack trace, which would disclose local paths."""
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")


@contextlib.contextmanager
def _suppress_output() -> Iterator[None]:
    """The exporter warns of packages that it could also use, and prints graphs when it fails."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
