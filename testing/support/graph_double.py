"""CPU test doubles for what a GPU enforces: no host synchronization, and CUDA graph replay."""

from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from footsiesgym.device.kernel import DeviceKernel

aten = torch.ops.aten
INDEXING_OPERATIONS = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
HOST_METHODS = ("numpy", "tolist", "cpu")  # on a CPU, these dispatch no operation to intercept


class SynchronizationError(RuntimeError):
    """On a GPU, the operation would wait for the device, or would copy from the host."""


class SynchronizationGuard(TorchDispatchMode):
    """Raises `SynchronizationError` for each operation that a CUDA graph cannot contain."""

    def __enter__(self):
        def forbid_method(name):
            method = getattr(Tensor, name)

            def call_method(*args, **kwargs):
                if not self._is_in_kernel:
                    raise SynchronizationError(f"Tensor.{name} copies to the host")
                return method(*args, **kwargs)

            return mock.patch.object(Tensor, name, call_method)

        def launch_kernel(kernel, *inputs):
            self._is_in_kernel = True  # a kernel on the CPU reads its tensors as arrays
            try:
                self.run_kernel(launch, kernel, *inputs)
            finally:
                self._is_in_kernel = False

        self._is_in_kernel, launch = False, DeviceKernel.launch
        self._patches = [
            *map(forbid_method, HOST_METHODS),
            mock.patch.object(DeviceKernel, "launch", launch_kernel),
        ]
        for patch in self._patches:
            patch.start()
        return super().__enter__()

    def __exit__(self, *exception):
        for patch in self._patches:
            patch.stop()
        return super().__exit__(*exception)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in INDEXING_OPERATIONS:
            masks = [i for i in args[1] if i is not None and i.dtype in (torch.bool, torch.uint8)]
            is_forbidden = bool(masks)
        else:
            is_host_constant = operation.overloadpacket is aten.lift_fresh
            is_forbidden = is_host_constant or bool(DATA_DEPENDENT_TAGS & set(operation.tags))
        if is_forbidden:
            raise SynchronizationError(f"{operation} synchronizes with the host")
        return self.run_operation(operation, args, kwargs or {})

    def run_operation(self, operation, args, kwargs):
        """Run a permitted torch operation. Subclasses override this to intercept it."""
        return operation(*args, **kwargs)

    def run_kernel(self, launch, *arguments):
        """Launch an env kernel. Subclasses override this to intercept it."""
        launch(*arguments)


class GraphRecorder(SynchronizationGuard):
    """Records operations and env kernels, to replay them on the same memory.

    As in a CUDA graph, Python values are constants of the recording, a tensor that is replaced
    later is still read at its old address, and random operations use the generator's current state.
    """

    def __init__(self):
        super().__init__()
        self._calls = []  # (function, args, kwargs, the tensors that receive its results)

    def run_operation(self, operation, args, kwargs):
        results = operation(*args, **kwargs)
        is_view = operation.is_view or operation is aten._unsafe_view.default
        if not (is_view or torch.Tag.inplace_view in operation.tags):
            targets = None if operation._schema.is_mutable else results
            self._calls.append((operation, *_alias_tensors((args, kwargs, targets))))
        return results

    def run_kernel(self, launch, *arguments):
        launch(*arguments)
        self._calls.append((launch, _alias_tensors(arguments), {}, None))

    @torch.no_grad()
    def replay(self):
        """Run the recorded calls again, writing their results to the recorded tensors."""
        for function, args, kwargs, targets in self._calls:
            results = function(*args, **kwargs)
            if targets is not None:
                for target, result in zip(tree_leaves(targets), tree_leaves(results), strict=True):
                    if target is not None:
                        target.copy_(result)


def capture_graph(function, device):
    """Record `function`, running it once, and return its replay. Mocks `cuda_graphs`' version."""
    with GraphRecorder() as recorder:
        function()
    return recorder.replay


def _alias_tensors(nest):
    """An alias keeps its memory and shape, whatever later happens to the Python object."""
    return tree_map_only(Tensor, Tensor.detach, nest)
