"""Loads custom callbacks. They are referenced by name, so that only the driver imports them."""

from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from footsiesgym.errors import InputError
from footsiesgym.utils import plugins

# Env runners step arrays and create no episode objects, so these hooks are never called.
UNSUPPORTED_HOOK_PREFIXES = (
    "on_episode_",
    "on_sample_end",
    "on_environment_created",
    "on_evaluate_",
)


def load_callback_class(name: str) -> type:
    """Import and return the callback class that `name`, such as "file.py:Class", refers to.

    Raises:
        InputError: it is not an `RLlibCallback` subclass, or it overrides an unsupported hook.
    """
    loaded = plugins.load_code(plugins.find_code(name))
    if not (isinstance(loaded, type) and issubclass(loaded, RLlibCallback)):
        raise InputError(f"{name} must be a subclass of RLlibCallback to be used as a callback.")
    for hook in vars(RLlibCallback):
        if hook.startswith(UNSUPPORTED_HOOK_PREFIXES) and getattr(loaded, hook) != getattr(
            RLlibCallback, hook
        ):
            raise InputError(
                f"{name} overrides {hook}, which is never called. Use on_train_result."
            )
    return loaded


def make_callback(name: str) -> Any:
    """Return a new instance of the callback class that `name` refers to."""
    return load_callback_class(name)()
