"""A baseline: RLlib's own PPO or APPO, on our `MultiAgentEnv`, with the same network and batch."""

from typing import Any

from ray.rllib.algorithms.appo import APPO, APPOConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED
from ray.tune.registry import register_env

import footsiesgym
from components.config.algorithm import OptimizationConfig
from components.config.run import RunConfig
from components.ray_internals import NoLogDirectoryMixin, start_ray


class StepCountingMixin(NoLogDirectoryMixin):
    """Adds an `Iterate` method to an RLlib algorithm."""

    train: Any

    def iterate(self) -> int:
        """Train once, and return all sampled env steps, even those that APPO's buffer drops."""
        steps = self.train().get(ENV_RUNNER_RESULTS, {}).get(NUM_ENV_STEPS_SAMPLED, 0)
        return int(steps) if steps > 0 else 0  # NaN if no sample arrived


class StockPPO(StepCountingMixin, PPO):
    """RLlib's PPO, with `iterate`."""


class StockAPPO(StepCountingMixin, APPO):
    """RLlib's APPO, with `iterate`."""


def build_stock_algorithm(
    run: RunConfig, runner_count: int, envs_per_runner: int, learner_count: int = 0
) -> Any:
    """Start Ray, and return a `StockPPO` or `StockAPPO` with the hyperparameters of `run`."""
    start_ray(log_to_driver=False, num_cpus=runner_count + learner_count)
    register_env("footsies", lambda config: footsiesgym.make(config, rllib=True))
    settings = run.algorithm
    network = DefaultModelConfig(
        fcnet_hiddens=list(run.model.hidden), fcnet_activation="relu", vf_share_layers=True
    )
    config = (
        (
            _create_appo_config(settings)
            if settings.is_asynchronous
            else _create_ppo_config(settings)
        )
        .environment("footsies", env_config=run.game_config, disable_env_checking=True)
        .env_runners(num_env_runners=runner_count, num_envs_per_env_runner=envs_per_runner)
        .learners(num_learners=learner_count)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(log_sys_usage=False)
        .rl_module(model_config=network)
        .training(
            num_epochs=settings.epochs,
            lr=settings.lr,
            gamma=settings.gamma,
            lambda_=settings.gae_lambda,
            clip_param=settings.clip,
            entropy_coeff=settings.entropy,
            grad_clip=settings.max_grad_norm,
            use_kl_loss=False,
        )
    )
    return StockAPPO(config) if settings.is_asynchronous else StockPPO(config)


def _create_ppo_config(settings: OptimizationConfig) -> Any:
    return PPOConfig().training(
        train_batch_size_per_learner=settings.games * settings.steps,
        minibatch_size=settings.minibatch,
    )


def _create_appo_config(settings: OptimizationConfig) -> Any:
    """Override the defaults that train twice on each batch and busy-poll the runners."""
    return (
        APPOConfig()
        .env_runners(rollout_fragment_length=settings.steps)
        .reporting(min_time_s_per_iteration=1)
        .training(
            train_batch_size_per_learner=settings.minibatch // 2,  # two transitions per env step
            circular_buffer_iterations_per_batch=1,
            timeout_s_sampler_manager=0.02,
        )
    )
