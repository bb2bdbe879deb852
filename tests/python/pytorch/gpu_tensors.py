"""Trains through the backend on the CUDA double, with each tensor that crosses in the memory of a GPU.

This PyTorch has no CUDA, so each is copied there and back on a stream of the caller's.
"""

import copy
import ctypes
import json
import os
import time
from pathlib import Path
from unittest import mock

import allot
import torch
from allot._torch import sessions
from harness import close, mlp, rows, sgd, torch_step
from torch import nn
from torch.nn import functional as fn

TO_GPU, TO_HOST, DLPACK_CUDA, NOT_READY = 1, 2, 2, 600
folder = Path(os.environ["LD_LIBRARY_PATH"].split(os.pathsep)[0])
cudart = ctypes.CDLL(next(folder.glob("libcudart.so.*")))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def cuda(name, *args):
    assert getattr(cudart, name)(*args) == 0, name


class DLTensorStart(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)]


class Mirrored:
    """A session that is given GPU copies of the tensors."""

    def __init__(self, native):
        self.native = native

    def __getattr__(self, name):
        return getattr(self.native, name)

    def launch(self, program, inputs, outputs, *rest):
        return mirror(lambda *given: self.native.launch(program, *given, *rest), inputs, outputs)

    def write(self, variables, stream):
        mirror(lambda given, _: self.native.write(given, stream), variables, {})

    def read(self, variables, stream):
        mirror(lambda _, given: self.native.read(given, stream), {}, variables)


def mirror(call, inputs, outputs):
    copies = []

    def on_gpu(capsule, is_output):
        x, address = torch.from_dlpack(capsule), ctypes.c_void_p()
        assert x.is_contiguous()
        host, size = ctypes.c_void_p(), ctypes.c_size_t(x.nbytes)
        cuda("cudaHostAlloc", ctypes.byref(host), size, 0)
        cuda("cudaMalloc", ctypes.byref(address), size)
        if not is_output:
            ctypes.memmove(host, x.data_ptr(), x.nbytes)
            cuda("cudaMemcpyAsync", address, host, size, TO_GPU, stream)
        copies.append((is_output, host, address, size, x))
        start = DLTensorStart.from_address(capsule_pointer(capsule := torch.to_dlpack(x), b"dltensor"))
        start.data, start.device_type, start.device_id = address.value, DLPACK_CUDA, 0
        return capsule

    result = call(
        *({name: on_gpu(x, at) for name, x in each.items()} for at, each in enumerate((inputs, outputs)))
    )
    for is_output, host, address, size, _ in copies:
        if is_output:
            cuda("cudaMemcpyAsync", host, address, size, TO_HOST, stream)
    cuda("cudaEventRecord", copied, stream)
    while (status := cudart.cudaEventQuery(copied)) == NOT_READY:
        time.sleep(1e-3)
    assert status == 0
    for is_output, host, _, _, x in copies:
        if is_output:
            ctypes.memmove(x.data_ptr(), host, x.nbytes)
    return result


stream, copied = ctypes.c_void_p(), ctypes.c_void_p()
cuda("cudaEventCreateWithFlags", ctypes.byref(copied), 2)
cuda("cudaStreamCreateWithFlags", ctypes.byref(stream), 1)
open_session = allot._native.open_session
mock.patch.object(allot._native, "open_session", lambda *args: Mirrored(open_session(*args))).start()
mock.patch.object(sessions.Loaded, "_stream", lambda _: stream.value).start()

torch.manual_seed(0)
options = {"cluster": "cuda", "strategy": "ddp"}
twin = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), mlp(5))
own, handed = copy.deepcopy(twin), copy.deepcopy(twin)
own.compile(backend=allot.backend, options=options)
trainer = allot.parallelize(handed, loss=fn.cross_entropy, optimizer=sgd(handed), **options)
for x, y in (rows(), rows(5)):
    expected = torch_step(sgd(twin), fn.cross_entropy(twin(x), y))
    close(torch_step(sgd(own), fn.cross_entropy(own(x), y)), expected)
    close(trainer.step(x, y), expected)
close([own.state_dict(), handed.state_dict()], [twin.state_dict()] * 2)
print(len(json.loads(allot.explain("json"))[0]["devices"]))
