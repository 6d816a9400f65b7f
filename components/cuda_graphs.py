"""Runs a function as a compiled CUDA graph, once that has reproduced the eager results."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from components.training_clock import TRAINING_CLOCK
from models.tensors import seed_torch

# Wraps a pure function of tensors, as torch.compile does.
Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
MAX_COMPILED_VARIANTS = 64  # of one function: there is one for each architecture and batch size
MAX_ERROR_LENGTH = 300
logger = logging.getLogger(__name__)


class GraphTarget(Protocol):
    """Work that only changes tensors in place, and that never synchronizes with the host."""

    def run(self, compiler: Compiler) -> None:
        """Do the work, passing its pure functions through `compiler`."""

    def get_state_tensors(self) -> Sequence[Tensor]:
        """Return the tensors that `run` changes and that its next call depends on."""

    def get_outputs(self) -> dict[str, Tensor]:
        """Return copies of the results that verification compares."""

    def find_mismatch(self, expected: dict[str, Tensor], actual: dict[str, Tensor]) -> str | None:
        """Describe a difference between two `get_outputs` that rounding does not explain."""


class GraphRunner:
    """Runs a `GraphTarget` in the fastest way that passes verification.

    The candidates are a graph of the compiled functions, a graph of the eager ones, and no graph.

    Args:
        name: of the work, for messages.
        target: the work.
        device: on a CPU there are no graphs.
        has_any_failed: combines this process's failure flag with those of its peers.
        isolate: returns a context in which the target does not communicate with them.
        use_compiler: False for work that is too short to repay a compilation.

    Attributes:
        mode: "compiled graph", "graph" or "eager".
    """

    def __init__(
        self,
        name: str,
        target: GraphTarget,
        device: torch.device,
        has_any_failed: Callable[[bool], bool] = bool,
        isolate: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
        use_compiler: bool = True,
    ) -> None:
        self._name, self._target, self._device = name, target, device
        self._has_any_failed, self._isolate = has_any_failed, isolate
        self._candidates = list_candidates(device, use_compiler)
        self._replay: Callable[[], None] | None = None

    @property
    def mode(self) -> str:
        return next(iter(self._candidates), "eager")

    def __call__(self) -> None:
        if self._replay is None:
            self._target.run(skip_compilation)
        else:
            self._replay()

    @TRAINING_CLOCK.pause()
    def capture(self) -> None:
        """Capture the target as it is now, leaving its state unchanged.

        Call this again whenever the target's operations or the addresses of its tensors change.
        """
        self._replay = None
        state = self._target.get_state_tensors()
        saved = [tensor.clone() for tensor in state]

        def get_outputs(function: Callable[[], Any]) -> dict[str, Tensor]:
            try:
                with seed_torch(0, self._device):
                    function()
                return self._target.get_outputs()
            finally:
                for tensor, copy in zip(state, saved, strict=True):
                    tensor.copy_(copy)

        expected = get_outputs(self)
        for mode, compiler in list(self._candidates.items()):
            if (failure := self._try_candidate(compiler, get_outputs, expected)) is None:
                return
            self._replay = None
            del self._candidates[mode]
            logger.warning(
                "The %s for %s is not used, because %s. Falling back to: %s.",
                *(mode, self._name, failure, self.mode),
            )

    def _try_candidate(
        self,
        compiler: Compiler,
        get_outputs: Callable[[Callable[[], Any]], dict[str, Tensor]],
        expected: dict[str, Tensor],
    ) -> str | None:
        """Set `_replay`, and return the reason if it must not be used."""

        def run() -> None:
            self._target.run(compiler)

        def capture() -> None:
            self._replay = capture_graph(run, self._device)

        def compile_alone() -> None:
            # A process that fails here must not leave its peers inside a collective operation.
            with self._isolate():
                get_outputs(run)

        def capture_and_verify() -> str | None:
            get_outputs(capture)
            return self._target.find_mismatch(expected, get_outputs(self))

        with configure_compiler(compiler):
            return self._attempt(compile_alone) or self._attempt(capture_and_verify)

    def _attempt(self, function: Callable[[], str | None]) -> str | None:
        """Return the failure that `function` returns or raises, here or in any peer."""
        try:
            failure = function()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            failure = describe_error(error)
        if self._has_any_failed(failure is not None):
            return failure or "it failed on another learner"
        return None


def list_candidates(device: torch.device, use_compiler: bool) -> dict[str, Compiler]:
    """Return the kinds of graph to try on `device`, the fastest first."""
    if device.type != "cuda":
        return {}
    compiled = {"compiled graph": compile_function} if use_compiler else {}
    return compiled | {"graph": skip_compilation}


def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `Compiler` for static shapes. torch caches the result by the function's code."""
    return torch.compile(function, dynamic=False)


def skip_compilation(function: Callable[..., Any]) -> Callable[..., Any]:
    """The `Compiler` that leaves a function eager."""
    return function


@contextlib.contextmanager
def configure_compiler(compiler: Compiler) -> Iterator[None]:
    """Set torch's compiler up for our functions, within this context only."""
    if compiler is skip_compilation:
        yield
        return
    from torch._dynamo import config  # takes over a second to import

    # allow_rnn lets it read the weights of an nn.LSTM. It never calls one.
    patch = config.patch(allow_rnn=True, recompile_limit=MAX_COMPILED_VARIANTS)
    with patch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat32")  # model.precision decides that
        yield


def capture_graph(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Return a function that replays the CUDA operations of `function`, which it runs once."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(device))
    # A synchronization during a capture would leave the CUDA generator unusable, so find it first.
    with torch.cuda.stream(stream), forbid_synchronization():
        function()
    torch.cuda.current_stream(device).wait_stream(stream)
    # NCCL's watchdog thread queries CUDA meanwhile, which the default mode would take for an error.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        function()
    return graph.replay


@contextlib.contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Make any CUDA operation that waits for the device raise a `RuntimeError`."""
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def describe_error(error: Exception) -> str:
    """Return an exception as a short clause."""
    first_line = next(iter(str(error).strip().splitlines()), "")[:MAX_ERROR_LENGTH]
    return f"it raised {type(error).__name__}: {first_line.rstrip('.')}"


def compute_relative_error(expected: Tensor, actual: Tensor, min_norm: float = 1e-12) -> float:
    """Return ‖actual − expected‖ / max(‖expected‖, min_norm), which is infinite for any NaN."""
    error = (actual.double() - expected.double()).norm() / expected.double().norm().clamp(min_norm)
    return error.nan_to_num(torch.inf, torch.inf).item()
