"""The `cpu` opponent as a `DevicePlayer`."""

import torch

from footsiesgym.batch import GameSpec
from footsiesgym.device.kernel import DeviceKernel
from footsiesgym.device.players import DevicePlayer
from footsiesgym.footsies.device_engine import PlanBuffers, advance_plan_rows
from footsiesgym.footsies.opponents import TRACK_COUNT, flatten_plans


class DeviceCpuPlayer(DevicePlayer):
    """The original game's computer opponent. For equal samples, it acts as `CpuPlayer` does."""

    def __init__(self, spec: GameSpec, row_count: int, device: torch.device) -> None:
        super().__init__(spec, row_count, device)
        device, shape = self.device, (row_count, TRACK_COUNT)
        plan_actions, plan_starts = flatten_plans(spec.settings["frame_skip"])
        self._buffers = PlanBuffers(
            cursors=torch.zeros(shape, dtype=torch.int64, device=device),
            samples=torch.zeros(shape, dtype=torch.float64, device=device),
            plan_actions=torch.from_numpy(plan_actions).to(device),
            plan_starts=torch.from_numpy(plan_starts).to(device),
        )
        example_inputs = (
            torch.empty(0, 0, dtype=torch.float32, device=device),
            torch.empty(0, dtype=torch.bool, device=device),
            torch.empty(0, dtype=torch.int64, device=device),
        )
        self._kernel = DeviceKernel(advance_plan_rows, row_count, example_inputs, self._buffers)

    def get_state_tensors(self) -> list[torch.Tensor]:
        return [self._buffers.cursors]

    def _act(self, observations: torch.Tensor, episode_starts: torch.Tensor) -> torch.Tensor:
        self._buffers.samples.uniform_()
        actions = torch.empty(self.row_count, dtype=torch.int64, device=self.device)
        self._kernel.launch(observations, episode_starts, actions)
        return actions
