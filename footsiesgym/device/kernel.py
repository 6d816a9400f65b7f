"""`DeviceKernel`: one Numba function on tensors, as a loop on a CPU or as threads on a GPU."""

from typing import Any

import numba
import numpy as np
import torch

from footsiesgym.device.arguments import get_array_type, map_arguments, pack_arguments, to_numpy


class DeviceKernel:
    """Runs `kernel` for each index below `count`, on the device of `example_inputs`.

    Args:
        kernel: a `no_alloc_kernel` with the parameters (start, stop, inputs, buffers). Each index
            from `start` to `stop` must be independent of the others.
        count: the number of indices.
        example_inputs: tensors with the dtypes, ranks and device of those that `launch` will get.
        buffers: a named tuple of tensors, `TensorView`s and further tuples, passed at each launch.
    """

    def __init__(
        self,
        kernel: Any,
        count: int,
        example_inputs: tuple[torch.Tensor, ...],
        buffers: tuple[Any, ...],
    ) -> None:
        self.kernel = kernel
        self.signature = map_arguments(get_array_type, (example_inputs, buffers))
        self._count, self._buffers = count, buffers  # which keeps their memory allocated
        self._is_cuda = example_inputs[0].is_cuda
        if self._is_cuda:
            self._prepare_cuda(example_inputs)
        else:
            self._prepare_cpu(example_inputs)

    def launch(self, *inputs: torch.Tensor) -> None:
        """Run the kernel. On a GPU, this only enqueues it on torch's current stream.

        `inputs` may have any strides. The caller checks their shapes, dtypes and device.
        """
        if not self._is_cuda:
            self._cpu_function(0, self._count, tuple(map(to_numpy, inputs)), self._arrays)
            return
        input_words = pack_arguments(inputs)
        self._parameters[1 : 1 + len(input_words)] = input_words
        self._cuda_function.launch(self._count, self._parameter_addresses)

    def _prepare_cpu(self, inputs: tuple[torch.Tensor, ...]) -> None:
        self._arrays = map_arguments(to_numpy, self._buffers)
        input_types = [numba.typeof(to_numpy(tensor)).copy(layout="A") for tensor in inputs]
        self._cpu_function = self.kernel.compile(
            (numba.int64, numba.int64, numba.types.Tuple(input_types), numba.typeof(self._arrays))
        )

    def _prepare_cuda(self, inputs: tuple[torch.Tensor, ...]) -> None:
        from footsiesgym.device.launcher import load_function  # needs the `cuda` extra

        self._cuda_function = load_function(self.kernel, self.signature, inputs[0].device)
        words = [self._count, *pack_arguments((inputs, self._buffers))]
        self._parameters = np.array(words, np.int64)
        offsets = self._parameters.itemsize * np.arange(len(words))
        self._parameter_addresses = self._parameters.ctypes.data + offsets
