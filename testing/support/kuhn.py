"""OpenSpiel's Kuhn poker as a PettingZoo AEC env, and an agent's exact exploitability in it."""

import numpy as np
import pyspiel
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from open_spiel.python.algorithms.exploitability import exploitability
from open_spiel.python.policy import TabularPolicy
from pettingzoo import AECEnv
from scipy.special import softmax

from testing.support.helpers import run_network

GAME = pyspiel.load_game("kuhn_poker")
OBSERVATION_SPACE = Dict(observation=Box(0, 1, (11,)), action_mask=MultiBinary(2))


def encode_observation(state, player):
    """Return the observation of `player` in an OpenSpiel `state`."""
    features = np.float32(state.information_state_tensor(player))
    return {"observation": features, "action_mask": np.ones(2, np.int8)}


class Kuhn(AECEnv):
    """Kuhn poker, with the deal sampled at reset."""

    possible_agents = (0, 1)

    def observation_space(self, agent):
        return OBSERVATION_SPACE

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.game_state = GAME.new_initial_state()
        for card in self.rng.permutation(3)[:2].tolist():
            self.game_state.apply_action(card)
        self.agents, self.agent_selection, self.infos = [0, 1], 0, {0: {}, 1: {}}
        self.rewards, self._cumulative_rewards = {0: 0, 1: 0}, {0: 0, 1: 0}
        self.terminations, self.truncations = {0: False, 1: False}, {0: False, 1: False}

    def observe(self, agent):
        return encode_observation(self.game_state, agent)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.game_state.apply_action(action)
        self.agent_selection = 1 - self.agent_selection
        if self.game_state.is_terminal():
            self.rewards = dict(enumerate(self.game_state.returns()))
            self.terminations = {0: True, 1: True}
            self._accumulate_rewards()


def compute_exploitability(agent):
    """Return NashConv / 2, in chips per episode."""
    policy = TabularPolicy(GAME)
    observations = [encode_observation(state, state.current_player()) for state in policy.states]
    batch = {key: np.array([row[key] for row in observations]) for key in OBSERVATION_SPACE}
    logits, _ = run_network(agent.network, batch)
    policy.action_probability_array[:] = softmax(logits.astype(float), axis=1)
    return exploitability(GAME, policy)
