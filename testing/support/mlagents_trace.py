"""Records a trace of the stand-in player with `mlagents-envs`, in that package's virtualenv.

python mlagents_trace.py PLAYER STEPS OUT.json SCENE:PORT ...
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

CLIENT_SCRIPT = Path(__file__).parents[2] / "experimentation/benchmarks/mlagents_client.py"
launch = runpy.run_path(str(CLIENT_SCRIPT))["launch"]


def serialize_steps(steps, masks=None):
    """Return [reward, truncated, vector, pixels, mask] by agent id. Terminal steps have no mask."""
    return {
        int(agent_id): [
            float(steps.reward[index] + steps.group_reward[index]),
            masks is None and bool(steps.interrupted[index]),
            [float(value) for obs in steps.obs if obs.ndim < 4 for value in obs[index].ravel()],
            [float(value) for obs in steps.obs if obs.ndim == 4 for value in obs[index].ravel()],
            [] if masks is None else masks[index].tolist(),
        ]
        for index, agent_id in enumerate(steps.agent_id)
    }


def set_actions(env, key, step_index):
    """Set the actions that `write_actions` in test_unity.py does. Return the serialized steps."""
    (decisions, terminals), spec = env.get_steps(key), env.behavior_specs[key].action_spec
    empty_masks = [np.zeros((len(decisions), size)) for size in spec.discrete_branches]
    masks = [forbidden == 0 for forbidden in decisions.action_mask or empty_masks]
    actions = spec.empty_action(len(decisions))
    for index, agent_id in enumerate(decisions.agent_id):
        actions.continuous[index] = np.sin(agent_id + step_index + np.arange(spec.continuous_size))
        for branch, legal_actions in enumerate(np.flatnonzero(mask[index]) for mask in masks):
            offset = agent_id + step_index // 4 + branch
            actions.discrete[index, branch] = legal_actions[offset % len(legal_actions)]
    env.set_actions(key, ActionTuple(actions.continuous, actions.discrete))
    joined_masks = np.hstack([np.zeros((len(decisions), 0), bool), *masks])
    return {
        "decision": serialize_steps(decisions, joined_masks),
        "terminal": serialize_steps(terminals),
    }


def record_trace(player, step_count, scene, port):
    """Return the steps and the statistics of `scene` over `step_count` steps."""
    engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
    engine.set_configuration_parameters(84, 84, 5, 20.0, -1, 60)
    parameters.set_float_parameter("start", 9)
    channels = [engine, parameters, stats := StatsSideChannel()]
    env = launch(player, port, f"--scene={scene}", seed=7, side_channels=channels)
    env.reset()
    steps = []
    for step_index in range(step_count):
        steps.append({key: set_actions(env, key, step_index) for key in env.behavior_specs})
        env.step()
    env.close()
    return {"steps": steps, "stats": {k: v[-1][0] for k, v in stats.get_and_reset_stats().items()}}


if __name__ == "__main__":
    player, step_count, output_path, *cases = sys.argv[1:]
    traces = [record_trace(player, int(step_count), *case.split(":")) for case in cases]
    Path(output_path).write_text(json.dumps(traces))
