"""Stands in for the tensorrt module: an engine that copies the start of its input to its output.

It is copied to tensorrt.py. Unless REAL_CUDA is set, it also stands in for the CUDA driver, with host memory.
"""

import ctypes
import os
from types import SimpleNamespace

import numpy as np

__version__ = "10.15.1.29"
_kept = []


def _allocate(address, size):
    _kept.append(ctypes.create_string_buffer(size.value))
    address._obj.value = ctypes.addressof(_kept[-1])


def _copy(target, source, size, stream):
    ctypes.memmove(target.value, source.value, size.value)


class _Driver:
    def __getattr__(self, name):
        return _allocate if "MemAlloc" in name else _copy if "Memcpy" in name else lambda *_: 0


if not os.environ.get("REAL_CUDA"):
    _load = ctypes.CDLL
    ctypes.CDLL = lambda name, *more, **options: _Driver() if "cuda" in str(name) else _load(name, *more, **options)


class ILogger:
    pass


class IProfiler:
    pass


def init_libnvinfer_plugins(logger, namespace):
    pass


def nptype(dtype):
    return np.float32


class _Context:
    profiler = None

    def __init__(self):
        self.shapes, self.addresses = {"scores": (1, 10)}, {}
        self.get_tensor_shape, self.set_tensor_address = self.shapes.__getitem__, self.addresses.__setitem__

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return True

    def execute_async_v3(self, stream):
        source, target = (ctypes.c_uint64(address) for address in self.addresses.values())
        ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2(target, source, ctypes.c_size_t(40), ctypes.c_void_p(stream))
        if self.profiler:
            self.profiler.report_layer_time("conv + relu", 0.25)
        return True


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, data):
        return SimpleNamespace(
            num_io_tensors=2,
            get_tensor_name=["images", "scores"].__getitem__,
            get_tensor_dtype=lambda name: None,
            is_shape_inference_io=lambda name: False,
            create_execution_context=_Context,
        )
