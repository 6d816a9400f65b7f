"""Custom envs and encoders, as a user writes them. Tests load this file only by its path."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim
from pettingzoo import ParallelEnv

from footsiesgym import GameEntry
from testing.support.toy_games import Aim, AimConfig

AIM = GameEntry(config=AimConfig, describe=AimConfig.describe, build=Aim, opponents={})
NOT_AN_ENV = 3


class Parity(gymnasium.Env):
    """Rewards the action that equals the observed number modulo 2."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def __init__(self, length=5):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.number = 0, self.np_random.integers(4)
        return self.number, {}

    def step(self, action):
        reward = float(action == self.number % 2)
        self.step_count, self.number = self.step_count + 1, self.np_random.integers(4)
        return self.number, reward, False, self.step_count == self.length, {}


class AsymmetricEnv(ParallelEnv):
    """The seats differ in both spaces. Each reward is the action; "short" ends after one step."""

    possible_agents = ("short", "long")

    def observation_space(self, agent):
        return Discrete(2) if agent == "short" else Tuple([Discrete(2), Box(0, 9, (1,))])

    def action_space(self, agent):
        return Discrete(2, start=5) if agent == "short" else Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = list(self.possible_agents), 0
        return self.observe(self.agents)

    def observe(self, agents):
        observations = {"short": 1, "long": (0, np.float32([self.step_count]))}
        infos = {"short": {}, "long": {"action_mask": np.int8([1, 1, 0, 1])}}
        return {agent: observations[agent] for agent in agents}, infos

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        assert set(actions) == set(self.agents)
        assert actions["long"] != 2
        self.step_count += 1
        self.agents = ["long"] if self.step_count < 3 else []
        observations, infos = self.observe(actions)
        terminated = {agent: agent == "short" for agent in actions}
        truncated = dict.fromkeys(actions, self.step_count == 3)
        return observations, dict(actions), terminated, truncated, infos


class StrictEnv(gymnasium.Env):
    """Never terminates, and asserts that each action is in its action space."""

    observation_space = Box(0, 255, (2, 2), np.uint8)

    def __init__(self, actions="binary", shape=(2, 2)):
        self.shape = shape
        self.action_space = {
            "binary": MultiBinary(3),
            "shifted": MultiDiscrete([2, 3], start=[-1, 4]),
            "endless": Box(-np.inf, np.inf, (2,)),
            "tuple": Tuple([Discrete(2)]),
        }[actions]

    def reset(self, *, seed=None, options=None):
        return np.full(self.shape, 255, np.uint8), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], 1.0, False, False, {}


class Encoder(torch.nn.Module):
    """Has buffers, an unregistered tensor, dropout and an unused parameter."""

    def __init__(self, observation_space, width=16):
        super().__init__()
        self.embeddings = torch.eye(flatdim(observation_space))
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(len(self.embeddings), width),
            torch.nn.BatchNorm1d(width),
            torch.nn.Tanh(),
            torch.nn.Dropout(0.05),
        )

    def forward(self, observations):
        return self.layers(self.embeddings[observations])


class UnsavedTensorEncoder(Encoder):
    """Has a random tensor that its state dict omits."""

    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.embeddings = torch.randn_like(self.embeddings)


class BranchingEncoder(Encoder):
    """Has data-dependent control flow, which torch cannot export."""

    def forward(self, observations):
        features = super().forward(observations)
        return features if features.sum() > 0 else -features


class FromFile(Parity):
    """Reads a file in the working directory. With `crash`, its first step exits the process."""

    def __init__(self, crash=False):
        super().__init__(int(Path("length.txt").read_text()))
        self.step = (lambda _: os._exit(1)) if crash else self.step


def create_tuple_encoder(observation_space):
    """Return an invalid encoder, with two outputs."""
    module = torch.nn.Identity()
    module.forward = lambda observations: (observations, observations)
    return module


def create_float64_encoder(space):
    """Return an invalid encoder, with a float64 parameter."""
    encoder = torch.nn.Identity()
    encoder.weight = torch.nn.Parameter(torch.ones(1, dtype=torch.float64))
    return encoder
