"""Logs each summary to Weights & Biases."""

import functools
import logging
import os
import uuid
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from callbacks.metrics import iterate_curve_points
from components.config.run import RunConfig
from components.storage.run_directory import RunDirectory
from footsiesgym.errors import InputError
from footsiesgym.utils.files import write_atomically
from footsiesgym.utils.validation import to_dict

STEP_METRIC = "env_steps"
# The server never reuses a deleted run's id. The client passes on its message, but no error code.
DELETED_RUN_MESSAGE = "previously created and deleted"
logger = logging.getLogger(__name__)


class WandbCallback(RLlibCallback):
    """Uploads the run's config and metrics, but no machine details, code or console output."""

    def __init__(self, run_directory: RunDirectory, run: RunConfig) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        wandb_settings = wandb.Settings(
            console="off",
            host="undisclosed",
            disable_code=True,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self._teardown = wandb.teardown
        start_run = functools.partial(
            wandb.init,
            project=run.logging.wandb,
            name=run_directory.full_name,
            group=run_directory.full_name.rpartition("/")[0] or None,
            resume="allow",
            dir=run_directory.path,
            config=to_dict(run),
            settings=wandb_settings,
        )
        try:
            try:
                self._wandb_run = start_run(id=_get_or_create_run_id(run_directory))
            except wandb.Error as error:
                if DELETED_RUN_MESSAGE not in str(error):
                    raise
                logger.warning("This run's W&B run was deleted. Logging continues in a new one.")
                self._wandb_run = start_run(id=_get_or_create_run_id(run_directory, replace=True))
        except (wandb.Error, ValueError) as error:
            self._teardown()
            raise InputError(
                f"Weights & Biases did not start: {error}\nRun `wandb login`, or set "
                "WANDB_MODE=offline or logging.wandb=null."
            ) from None
        # W&B's step must be monotonic, but env_steps decreases when an interrupted run resumes.
        self._wandb_run.define_metric("*", step_metric=STEP_METRIC)

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        for env_steps, values in iterate_curve_points(result):
            self._wandb_run.log({STEP_METRIC: env_steps, **values})

    def close(self) -> None:
        """Finish the W&B run and stop its service process."""
        self._wandb_run.finish()
        self._teardown()  # Ray kills a trial's child processes before Python's exit hooks run


def _get_or_create_run_id(run_directory: RunDirectory, replace: bool = False) -> str:
    """Return the W&B run id, stored on first use so that a resumed run logs to the same one."""
    path = run_directory.wandb_directory / "id"
    if replace or not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text().strip()
