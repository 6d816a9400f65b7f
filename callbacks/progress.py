"""Displays training progress: redrawn in place on a terminal, otherwise as periodic log lines."""

from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from callbacks.metrics import iterate_curve_points
from callbacks.timer import IntervalTimer
from components.ratings import describe_rating

LOG_SECONDS = 10.0


class ProgressCallback(RLlibCallback):
    """Prints the latest summary and evaluation metrics.

    Args:
        live: whether to redraw in place on a terminal, which interferes with a debugger.
    """

    def __init__(self, live: bool) -> None:
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        self._live = None
        if live and self._console.is_terminal:
            self._live = Live(console=Console(), auto_refresh=False, transient=True)
        self._timer = IntervalTimer(LOG_SECONDS)
        self._latest_metrics: dict[str, float] = {}
        self._rating_text = ""

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        if "summary" not in result:
            return
        is_first = not self._latest_metrics
        for _, values in iterate_curve_points(result):
            self._latest_metrics |= values
        if (evaluation := result.get("evaluation")) and evaluation.rating:
            self._rating_text = describe_rating(evaluation.rating, evaluation.anchor)
        status = self._format_status(result)
        evaluation_line = f"{self._format_rates('evaluation')}  {self._rating_text}".strip()
        details = [
            line for line in (self._format_events(), self._format_rates("exploiters")) if line
        ]
        if self._live is not None:
            bar = ProgressBar(total=1, completed=result["progress"], width=60)
            lines = status, self._format_rates("training"), *details, evaluation_line
            self._live.start()
            self._live.update(Group(*(Text(line) for line in lines if line), bar), refresh=True)
            return
        if self._timer.is_due(result) or is_first:
            self._console.print(
                "  ".join([status, self._format_rates("training"), *details]).rstrip()
            )
        if "evaluation" in result and not result["done"]:
            self._console.print(evaluation_line)

    def close(self) -> None:
        """Stop the live display."""
        if self._live is not None:
            self._live.stop()

    def _format_status(self, result: dict[str, Any]) -> str:
        minutes, seconds = divmod(int(result["seconds"]), 60)
        parts = [
            f"{result['progress']:4.0%}  {minutes}:{seconds:02d}",
            f"{result[NUM_ENV_STEPS_SAMPLED_LIFETIME] / 1e6:.2f}M steps",
            f"{self._latest_metrics['speed/env_steps_per_second']:,.0f} steps/s",
        ]
        tag_formats = [
            ("learner/entropy", "entropy {:.2f}"),
            ("rounds/mean_steps", "round {:.0f} steps"),
            ("rounds/timeout_rate", "{:.0%} timeouts"),
            ("league/pool_size", "pool {}"),
        ]
        if not self._format_rates("training"):  # without opponents, only the score is available
            tag_formats.append(("rounds/mean_score", "score {:.4g}"))
        for tag, template in tag_formats:
            if tag in self._latest_metrics:
                parts.append(template.format(self._latest_metrics[tag]))
        return "  ".join(parts)

    def _format_events(self) -> str:
        events = {
            tag: mean for tag, mean in self._latest_metrics.items() if tag.startswith("events/")
        }
        parts = [f"{tag.removeprefix('events/')} {mean:.2f}" for tag, mean in events.items()]
        return f"each round: {'  '.join(parts)}" if parts else ""

    def _format_rates(self, section: str) -> str:
        """Return a line such as "training win/draw/loss %: random 91/2/7  noop 100/0/0"."""
        if (score := self._latest_metrics.get(f"{section}/mean_score")) is not None:
            return f"{section} score: {score:.4g}"
        rates_by_opponent: dict[str, list[str]] = {}
        for tag, rate in self._latest_metrics.items():
            if tag.startswith(f"{section}/"):
                name = tag.removeprefix(f"{section}/").rpartition("/")[0]
                rates_by_opponent.setdefault(name, []).append(f"{100 * rate:.0f}")
        parts = [f"{name} {'/'.join(rates)}" for name, rates in rates_by_opponent.items()]
        return f"{section} win/draw/loss %: {'  '.join(parts)}" if parts else ""
