"""Reads a run's learning curves from its TensorBoard event files."""

from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

from components.storage.run_directory import RunDirectory

LearningCurve = dict[int, float]  # by env steps, in ascending order


def read_learning_curves(run: RunDirectory) -> dict[str, LearningCurve]:
    """Return the curves by tag. The result is empty if the event files were deleted."""
    if not run.tensorboard_directory.is_dir():
        return {}
    events = EventAccumulator(str(run.tensorboard_directory), size_guidance={SCALARS: 0}).Reload()
    return {
        tag: dict(sorted({point.step: point.value for point in events.Scalars(tag)}.items()))
        for tag in events.Tags()[SCALARS]
    }
