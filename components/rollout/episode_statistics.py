"""Sums of finished training episodes by matchup, for the league and the logs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from components.config.self_play import FOCAL_POLICY
from components.league.matchmaking import Matchup, MatchupKey
from components.results import OutcomeCounts
from models.tensors import Columns

# Totals under keys such as ("rounds", "timeouts") and ("events", "dashes").
Counts = dict[tuple[str, ...], float]
OUTCOME_COUNT = len(OutcomeCounts._fields)
# The statistics of an episode: its one-hot outcome, then these, then the game's events.
EPISODE_KEYS = ("count", "steps", "timeouts", "learner_seats", "score")
STEP_FIELDS = ("ranks", "scores", "terminated", "truncated", "events")


class RolloutMetrics(NamedTuple):
    """The summary of a rollout for the driver. Its fragments can go directly to a learner."""

    runner_index: int
    iteration: int  # whose weights played
    env_steps: int
    counts: Counts  # of the focal policy's episodes
    outcomes: dict[MatchupKey, OutcomeCounts]
    expired_matchups_id: int | None  # the id of the runner's matchups, once it needs new ones


def compute_episode_statistics(episodes: Columns, lengths: Tensor, policy_seats: Tensor) -> Tensor:
    """Return float64 [episode, statistic].

    Args:
        episodes: the STEP_FIELDS of each episode's last `Step`, [episode, seat].
        lengths: [episode], in env steps.
        policy_seats: bool [episode, seat], the seats of the matchup's learning policy.
    """
    ranks, last_rank = episodes["ranks"], torch.iinfo(episodes["ranks"].dtype).max
    policy_rank = ranks.where(policy_seats, last_rank).amin(1)
    opponent_rank = ranks.where(~policy_seats, last_rank).amin(1)
    statistics = [
        policy_rank < opponent_rank,
        policy_rank == opponent_rank,
        policy_rank > opponent_rank,
        torch.ones_like(lengths),
        lengths,
        (episodes["truncated"] & ~episodes["terminated"]).any(1),
        policy_seats.sum(1),
        *(
            values.where(policy_seats, 0).sum(1)
            for values in (episodes["scores"], *episodes["events"].values())
        ),
    ]
    return torch.stack([statistic.double() for statistic in statistics], dim=1)


def summarize_episodes(
    matchups: Sequence[Matchup], totals: np.ndarray, event_names: Iterable[str]
) -> tuple[Counts, dict[MatchupKey, OutcomeCounts]]:
    """Return the `counts` and `outcomes` of `RolloutMetrics`.

    Args:
        totals: [matchup, statistic], the sums of `compute_episode_statistics`.
    """
    outcomes: dict[MatchupKey, OutcomeCounts] = {}
    for matchup, counts in zip(matchups, totals[:, :OUTCOME_COUNT].astype(int), strict=True):
        if not matchup.is_mirror:
            outcomes[matchup.key] = OutcomeCounts(*(counts + outcomes.get(matchup.key, 0)).tolist())
    is_focal = [matchup.key.policy_id == FOCAL_POLICY for matchup in matchups]
    keys = [*(("rounds", key) for key in EPISODE_KEYS), *(("events", n) for n in event_names)]
    return dict(zip(keys, totals[is_focal, OUTCOME_COUNT:].sum(0).tolist(), strict=True)), outcomes
