"""Helpers that several test files share."""

import contextlib
import dataclasses
import ipaddress
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch

from components.algorithm import SelfPlay, SelfPlayConfig
from components.config.run import RunConfig
from components.distributed.resources import ResourcePlan
from components.storage.run_directory import RunDirectory
from experimentation import cli
from experimentation.config import load_settings
from footsiesgym import describe_game
from footsiesgym.utils.processes import wait_until
from models.agent import NetworkAgent
from models.architecture import PREPROCESSOR_KEYS, Architecture
from models.networks import ActorCritic
from models.tensors import to_tensors

REPOSITORY = Path(__file__).parents[2]
DATA = REPOSITORY / "testing/data"
FOOTSIES = str(Path(sys.executable).with_name("footsies"))
ONE_THREAD = ["resources.threads=1", "resources.runners=0"]
GENERIC_GAME_OVERRIDES = (
    *("algorithm.timeout_cost=0", "algorithm.gamma=0.99", "algorithm.gae_lambda=0.85"),
    *("algorithm.entropy=0.03", "self_play.scripted=null", "self_play.scripted_share=0.4"),
    *(f"model.{key}=false" for key in PREPROCESSOR_KEYS),
)
SMALL_MLP = Architecture(name="mlp", hidden=(16,))
SMALL_LSTM = Architecture(name="lstm", hidden=(16,), memory=8)


def create_small_config(*overrides, env=None):
    """Return a small single-threaded `RunConfig` of the quick preset, with `overrides` applied.

    `env` is the config of another game. It also turns off the settings tuned for Footsies.
    """
    defaults = [
        "experiment=footsies_quick",
        "model.hidden=[32]",
        "algorithm.games=32",
        "algorithm.minibatch=256",
        "model.precision=fp32",  # or a CPU with bf16 would round what tests compare
    ]
    generic = GENERIC_GAME_OVERRIDES if env else ()
    run = load_settings([*defaults, *generic, *ONE_THREAD, *overrides])
    return RunConfig.from_dict(dataclasses.asdict(run) | {"env": env}) if env else run


def create_plan(**changes):
    """Return a `ResourcePlan` for one process and one CPU thread, with `changes` applied."""
    plan = ResourcePlan(runners=0, learners=0, evaluation_runners=0, threads=1, use_gpu=False)
    return dataclasses.replace(plan, **changes)


@contextlib.contextmanager
def build_algorithm(run, callbacks=(), plan=None):
    """Yield a `SelfPlay` algorithm for the `RunConfig` `run`, and stop it afterwards."""
    algorithm = SelfPlay(SelfPlayConfig().for_run(run, callbacks, plan))
    try:
        yield algorithm
    finally:
        algorithm.stop()


def train_until_done(run, plan=None):
    """Train to the run's limit, and return the final agent and each iteration's result."""
    with build_algorithm(run, plan=plan) as algorithm:
        results = [algorithm.train()]
        while not results[-1]["done"]:
            results.append(algorithm.train())
        return algorithm.snapshot("trained"), results


def train_until(algorithm, condition):
    """Train until a result satisfies `condition`, and return it. Fails after 150 seconds."""
    deadline = time.monotonic() + 150
    while not condition(result := algorithm.train()):
        assert time.monotonic() < deadline
    return result


def is_loopback(address):
    """Return whether a psutil socket address is a loopback address."""
    parsed = ipaddress.ip_address(address.ip)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def get_learner_metric(result, key):
    """Return the focal policy's learner metric `key` from an iteration's `result`."""
    return result["learners"]["focal_policy"][key]


def find_server_ports(process):
    """Return {port: process} for the game servers among the descendants of `process`."""
    servers = {}
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "footsiesgym.server" in child.cmdline():
                listeners = (s for s in child.net_connections() if s.status == psutil.CONN_LISTEN)
                servers |= {listener.laddr.port: child for listener in listeners}
    return servers


def wait_until_exited(processes):
    """Return whether all `processes` exit within 30 seconds."""

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(lambda: all(map(has_exited, processes)), 30)


def create_untrained_agent(name="fresh", seed=0, game="footsies", model=SMALL_MLP, **config):
    """Return an agent with initial weights. `config` contains the settings of `game`."""
    spec = describe_game(game, **config)
    network = ActorCritic.create(model, spec, seed)
    return NetworkAgent(name, spec, model, network.export_weights(), {"seed": seed})


def create_deterministic_agent(name, seed, model=SMALL_MLP):
    """Return a Footsies agent whose logits are so large that it always samples their argmax."""
    agent = create_untrained_agent(seed=seed, model=model)
    agent.weights["head.weight"][:-1] *= 1e10
    return NetworkAgent(name, agent.spec, model, agent.weights, {})


@torch.no_grad()
def run_network(network, inputs, state=None):
    """Return the logits [batch, output] and values [batch] of preprocessed `inputs`, as arrays."""
    batch = {"obs": inputs} if state is None else {"obs": inputs, "state_in": state}
    outputs = network(to_tensors(batch))
    return outputs["action_dist_inputs"].numpy(), outputs["vf_preds"].numpy()


def get_local_learner(algorithm):
    """Return the `SelfPlayLearner` of an algorithm that has no remote learners."""
    (result,) = algorithm.learner_group.foreach_learner(lambda learner: learner)
    return result.get()


def create_fixed_policy_agent(probabilities, name="hands"):
    """Return a network agent that plays rock, paper and scissors with `probabilities`."""
    weights = create_untrained_agent(game="hands").weights
    weights["head.weight"][:], weights["head.bias"][:3] = (
        0,
        torch.tensor(probabilities).log().clip(-60),
    )
    return NetworkAgent(name, describe_game("hands"), SMALL_MLP, weights, {})


def create_run_directory(results_directory, name):
    """Create and return the `RunDirectory` of a training run called `name`."""
    directory = RunDirectory.for_training(name, results_directory)
    with directory.open_for_writing():
        return directory


def run_command(command, *arguments):
    """Run a command's `main` in this process, and return its exit status."""
    try:
        cli.run(command, [str(argument) for argument in arguments])
    except SystemExit as exit_:
        return exit_.code
    return 0


def run_subprocess(*command, **options):
    """Run `command` without conftest.py's guard against Ray's auto-start, as a user would."""
    environment = {k: v for k, v in os.environ.items() if k != "RAY_ENABLE_AUTO_CONNECT"}
    options = {"env": environment, "timeout": 240} | options
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def sample_random_actions(step_count, env_count, choices=6, seed=0):
    """Return actions [step, env, seat], biased toward FORWARD so that the fighters meet."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(choices, size=(step_count, env_count, 2))
    return np.where(rng.random(actions.shape) < 0.25, 2, actions)
