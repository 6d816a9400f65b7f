"""A baseline: self-play PPO as a researcher would write it by hand, without RLlib.

It deliberately shares only the env with the trainer. Keep its operations as they are, so that
ratios stay comparable between releases.
"""

import itertools
from typing import Any

import torch
from torch import nn

import footsiesgym
from components.config.run import RunConfig


class PlainLoop:
    """Trains one MLP for both seats. With a CUDA `device`, the env and all tensors are on it."""

    def __init__(self, run: RunConfig, device: str = "cpu") -> None:
        self.device = device
        with torch.device(device):
            self.build(run)

    def build(self, run: RunConfig) -> None:
        """Create the env, the network, the optimizer and the rollout buffers [step, batch]."""
        self.config = run.algorithm
        self.bf16 = run.model.precision == "bf16"
        options: Any = (
            {} if self.device == "cpu" else {"device": self.device, "tensor_type": "torch"}
        )
        self.env = footsiesgym.make_batch(
            run.game_name, self.config.games, **run.game_config, **options
        )
        self.last_step = self.env.reset()
        _, seats, width = torch.as_tensor(self.last_step.observations).shape
        self.batch_size = self.config.games * seats
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise([width, *run.model.hidden]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        num_actions = int(self.env.spec.action_space.n)  # type: ignore[attr-defined]
        self.network = nn.Sequential(*layers, nn.Linear(run.model.hidden[-1], num_actions + 1))
        self.optimizer = torch.optim.Adam(self.network.parameters(), self.config.lr, fused=True)

        steps = self.config.steps
        self.observations = torch.zeros(steps + 1, self.batch_size, width)
        self.values = torch.zeros(steps + 1, self.batch_size)
        self.actions = torch.zeros(steps, self.batch_size, 1, dtype=torch.int64)
        self.log_probs, self.rewards, self.not_done = torch.zeros(3, steps, self.batch_size)

    def iterate(self) -> int:
        """Sample one batch, learn from it, and return its env steps."""
        with torch.no_grad():
            self.sample()
            advantages = self.estimate_advantages()
        self.learn(advantages.flatten(), (advantages + self.values[:-1]).flatten())
        return self.config.games * self.config.steps

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log-probabilities [batch, action] and the values [batch]."""
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            outputs = self.network(observations).float()
        return outputs[:, :-1].log_softmax(1), outputs[:, -1]

    def sample(self) -> None:
        """Fill the rollout buffers."""
        for t in range(self.config.steps + 1):
            self.observations[t] = torch.as_tensor(self.last_step.observations).flatten(0, 1)
            log_probs, self.values[t] = self.forward(self.observations[t])
            if t == self.config.steps:
                return
            gumbel = -(-torch.rand_like(log_probs).log()).log()
            self.actions[t] = (log_probs + gumbel).argmax(1, keepdim=True)
            self.log_probs[t] = log_probs.gather(1, self.actions[t])[:, 0]
            actions = self.actions[t].view(-1, 2)
            self.last_step = step = self.env.step(actions if actions.is_cuda else actions.numpy())
            penalties = self.config.timeout_cost * (step.truncated & ~step.terminated)
            self.rewards[t] = torch.as_tensor(step.rewards - penalties).flatten()
            self.not_done[t] = torch.as_tensor(~(step.terminated | step.truncated)).flatten()

    def estimate_advantages(self) -> torch.Tensor:
        """Return the GAE advantages [step, batch]."""
        gamma, gae_lambda = self.config.gamma, self.config.gae_lambda
        advantages = self.rewards + gamma * self.not_done * self.values[1:] - self.values[:-1]
        for t in reversed(range(self.config.steps - 1)):
            advantages[t] += gamma * gae_lambda * self.not_done[t] * advantages[t + 1]
        return advantages

    def learn(self, advantages: torch.Tensor, targets: torch.Tensor) -> None:
        """Run the PPO epochs, given flattened advantages and value targets [step * batch]."""
        config = self.config
        observations, actions = self.observations[:-1].flatten(0, 1), self.actions.flatten(0, 1)
        old_log_probs = self.log_probs.flatten()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for _ in range(config.epochs):
            for indices in torch.randperm(len(targets), device=self.device).split(config.minibatch):
                log_probs, values = self.forward(observations.index_select(0, indices))
                ratios = (
                    log_probs.gather(1, actions[indices])[:, 0] - old_log_probs[indices]
                ).exp()
                batch_advantages = advantages[indices]
                clipped = ratios.clamp(1 - config.clip, 1 + config.clip)
                policy_loss = -torch.minimum(
                    ratios * batch_advantages, clipped * batch_advantages
                ).mean()
                value_loss = 0.5 * (values - targets[indices]).square().mean()
                entropy = -(log_probs.exp() * log_probs).sum(1).mean()
                loss = policy_loss + config.value_weight * value_loss - config.entropy * entropy
                self.optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.network.parameters(), config.max_grad_norm)
                self.optimizer.step()
