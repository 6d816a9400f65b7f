"""A device iteration on fake CUDA tensors, which have shapes and devices but no values.

Any operation that mixes in a CPU tensor, or that needs a value on the host, raises.
"""

from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from components.cuda_graphs import skip_compilation
from components.learning.device_iteration import DeviceUpdate
from components.learning.policy_trainer import PolicyTrainer
from components.rollout.device_collector import DeviceRolloutCollector
from experimentation.config import load_settings
from footsiesgym.registry import make_device_batch
from models.tensors import map_leaves

CUDA = torch.device("cuda", 0)


def create_fake_env_builder(env_count):
    """Return a builder of an env with the device env's tensors, whose step launches no kernel."""
    env = make_device_batch("footsies", env_count, 0, "cpu")
    step = env.reset()
    fields = {name: getattr(step, name) for name in step.__slots__ if name != "masks"}

    def build_env():
        fake_step = map_leaves(
            lambda real: torch.empty_strided(
                real.shape, real.stride(), dtype=real.dtype, device=CUDA
            ),
            fields,
        )

        def check_actions(actions):
            assert (actions.shape, actions.dtype) == ((env_count, 2), torch.int64)
            assert actions.device == CUDA

        return SimpleNamespace(
            spec=env.spec,
            num_games=env_count,
            device=CUDA,
            reset=lambda: SimpleNamespace(**fake_step),
            step=check_actions,
        )

    return build_env


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")  # as nn.LSTM does for cuDNN
@pytest.mark.parametrize("model", ["mlp", "lstm"])
def test_device_iteration_needs_no_host_value_and_no_cpu_tensor(model, monkeypatch):
    # These two need a CUDA driver even for fake tensors.
    monkeypatch.setattr(torch, "_fused_adam_", lambda *args, **kwargs: None)
    monkeypatch.setattr(
        torch.autograd,
        "grad",
        lambda _, inputs, *args, **kwargs: list(map(torch.zeros_like, inputs)),
    )
    run = load_settings(
        [f"model={model}", "algorithm.magnet_kl=0", "algorithm.games=8", "algorithm.steps=3"]
    )
    build_env, network = create_fake_env_builder(8), run.build_network()
    with FakeTensorMode(allow_non_fake_inputs=True):
        torch.__future__.set_overwrite_module_params_on_conversion(True)
        try:
            network.set_device_and_precision(CUDA, "fp32")
            trainer = PolicyTrainer(network, run.algorithm)
        finally:
            torch.__future__.set_overwrite_module_params_on_conversion(False)
        collector = DeviceRolloutCollector(
            build_env(), {"focal_policy": network}, run.algorithm, True
        )
        update = DeviceUpdate(trainer, collector.policies[0])
        collector.run(skip_compilation)
        update.run(skip_compilation)
        assert {metric.device for metric in update.metrics.values()} == {CUDA}
        with pytest.raises(DataDependentOutputException):
            update.metrics["grad_norm"].item()
