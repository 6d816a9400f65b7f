"""A parallel env as a stock RLlib `MultiAgentEnv`."""

from typing import Any

from gymnasium.spaces import Dict
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from footsiesgym.adapters.parallel import ALL_AGENTS, ParallelGameEnv, PerAgent, Transition
from footsiesgym.errors import InputError


class RLlibEnv(MultiAgentEnv):
    """Exposes a single `ParallelGameEnv` through RLlib's multi-agent API."""

    def __init__(self, env: ParallelGameEnv) -> None:
        if env.num_envs != 1:
            raise InputError(
                "RLlib cannot step a batched env. Leave num_envs at 1, and set RLlib's "
                "num_envs_per_env_runner instead."
            )
        self.env, self.render_mode = env, env.render_mode
        self.possible_agents = list(env.possible_agents)
        self.agents = list(env.possible_agents)
        self.observation_spaces = dict(env.observation_spaces)
        self.action_spaces = dict(env.action_spaces)
        self.observation_space = Dict(self.observation_spaces)
        self.action_space = Dict(self.action_spaces)
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[PerAgent, PerAgent]:
        self.agents = list(self.possible_agents)
        return self.env.reset(seed=seed, options=options)

    def step(self, action_dict: PerAgent) -> Transition:
        observations, rewards, terminateds, truncateds, infos = self.env.step(action_dict)
        self.agents = list(observations)  # RLlib requires an agent to be listed on its last step
        is_done = not self.env.agents
        return (
            observations,
            rewards,
            {**terminateds, ALL_AGENTS: is_done and terminateds[ALL_AGENTS]},
            {**truncateds, ALL_AGENTS: is_done and any(truncateds.values())},
            infos,
        )

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
