"""Data-parallel training over MPI: every rank holds the whole model, and the gradients are summed."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from numbagrad import ops, random, settings
from numbagrad.core.arrays import Array
from numbagrad.gluon.init import Initializer
from numbagrad.gluon.parameter import Parameter

__all__ = ["Workers", "workers"]

_BUCKET_BYTES = 32 << 20
_WITHIN_PROCESS = (None, "local", "device", "nccl", "local_allreduce_cpu", "local_allreduce_device")
_ACROSS_PROCESSES = ("dist_sync", "dist_device_sync", "dist_sync_device", "dist")
_LEAVING = -1


class Workers:
    """The ranks of an MPI job. Each collective first checks that all have come to the same one, so none hangs."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(f"dist_sync needs the `mpi` extra and an MPI library: {error}") from None
        self._mpi, self._world, self._process = MPI, MPI.COMM_WORLD.Dup(), os.getpid()
        self.rank: int = self._world.rank
        self.num_workers: int = self._world.size
        if self.num_workers > 1:
            self._divide_cores()
            sys.excepthook = self._end_job
            atexit.register(self._leave)

    def _divide_cores(self) -> None:
        host = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        competitors = sum(1 for cores in host.allgather(own) if cores & own)
        if not os.environ.get("NUMBAGRAD_NUM_THREADS"):
            settings.set_num_threads(max(1, settings.get_num_threads() // competitors))

    def _end_job(self, _: Any, error: BaseException, __: Any) -> None:
        sys.stdout.flush()
        print(f"rank {self.rank} ends the job:", *traceback.format_exception(error), sep="\n", end="", file=sys.stderr)
        sys.stderr.flush()
        self._world.Abort(1)

    def _ranks_out_of_step(self, collective: int) -> list[int]:
        """The ranks that are at another collective than this one."""
        collectives = np.empty(self.num_workers, np.int64)
        self._world.Allgather(np.array([collective], np.int64), collectives)
        return np.flatnonzero(collectives != collective).tolist()

    def _leave(self) -> None:
        if (
            os.getpid() == self._process
            and not self._mpi.Is_finalized()
            and (others := self._ranks_out_of_step(_LEAVING))
        ):
            error = RuntimeError(f"rank {self.rank} has finished while ranks {others} wait for it; see ShardSampler")
            self._end_job(None, error, None)

    def _check_in_step(self, action: str, values: np.ndarray[Any, Any]) -> None:
        if others := self._ranks_out_of_step(zlib.crc32(f"{action} {values.shape} {values.dtype}".encode())):
            raise RuntimeError(
                f"rank {self.rank} is to {action} {values.size} numbers, but ranks {others} have finished or do "
                "something else; all ranks need the same model and the same number of steps"
            )

    def barrier(self) -> None:
        """Wait for all ranks."""
        self._check_in_step("wait with", np.empty(0))

    def broadcast(self, values: np.ndarray[Any, Any]) -> None:
        """Overwrite the contiguous NumPy array with rank 0's."""
        self._check_in_step("broadcast", values)
        self._world.Bcast(values.reshape(-1).view(np.uint8))

    def sum(self, values: np.ndarray[Any, Any]) -> None:
        """Overwrite the contiguous NumPy array with the sum over all ranks."""
        self._check_in_step("sum", values)
        self._world.Allreduce(self._mpi.IN_PLACE, values)


@cache
def workers() -> Workers:
    """This process's place in the job: `rank` and `num_workers`. Without `mpiexec` it is the only rank."""
    return Workers()


class _FromState(Initializer):
    """Draws from a part of the random stream that all ranks agree on."""

    def __init__(self, initializer: Initializer, state: int) -> None:
        self._initializer, self._state = initializer, state

    def _init_weight(self, name: str, arr: Array) -> None:
        own = random.get_state()
        random.set_state(self._state)
        try:
            self._initializer._init_weight(name, arr)
        finally:
            random.set_state(own)


class Replicas:
    """Keeps a list of parameters the same on all ranks."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._workers, self._parameters = workers(), parameters
        self._unsent = list(parameters)
        self._buffers: dict[Any, Array] = {}
        state = np.array([random.get_state()])
        self._workers.broadcast(state)
        for number, parameter in enumerate(parameters, 1):
            # It gets values within the first forward pass, when it is too late to send any.
            if parameter._deferred is not None:
                initializer, devices = parameter._deferred
                parameter._deferred = _FromState(initializer, (int(state[0]) + (number << 36)) % (1 << 52)), devices
        self._send_new_weights()

    def _send_new_weights(self) -> None:
        """Rank 0's, or where that has not used a parameter yet, those of the first rank that has."""
        world = self._workers
        ready = np.zeros((len(self._unsent), world.num_workers), np.int32)
        ready[:, world.rank] = [bool(parameter._arrays) for parameter in self._unsent]
        world.sum(ready)
        for parameter, ranks in zip(self._unsent, ready, strict=True):
            if ranks.any():
                own = ops.asarray(parameter.list_data()[0]).asnumpy() if parameter._arrays else None
                values = world._world.bcast(own, root=int(ranks.argmax()))
                if parameter._arrays and values.shape != parameter._shape:
                    raise ValueError(f"parameter {parameter.name!r} has shape {values.shape} on another rank")
                parameter._adopt(ops.asarray(values))
        self._unsent = [parameter for parameter, ranks in zip(self._unsent, ready, strict=True) if not ranks.any()]

    def sum_gradients(self, own: Mapping[int, Array]) -> dict[int, Array]:
        """The sums for each parameter that some rank has a gradient for; of half precision, in float32."""
        if self._unsent:
            self._send_new_weights()
        counts = np.array([index in own for index in range(len(self._parameters))], np.int32)
        self._workers.sum(counts)
        weights = {index: self._parameters[index]._all() for index in map(int, np.flatnonzero(counts))}
        specs = {index: next(iter(arrays.values()))._layout.spec for index, arrays in weights.items()}
        sums = {}
        for number, (dtype, sizes) in enumerate(_buckets(specs)):
            buffer = self._buffers.get(number)
            if buffer is None or (buffer.size, buffer._layout.dtype) != (sum(sizes.values()), dtype):
                buffer = self._buffers[number] = ops.empty(sum(sizes.values()), dtype, device="cpu")
            parts = ops.split(buffer, np.cumsum(list(sizes.values()))[:-1].tolist())
            for index, part in zip(sizes, parts, strict=True):
                sums[index] = ops.reshape(part, specs[index].shape)
                ops.assign(sums[index], ops.asarray(own[index], device="cpu") if index in own else 0)
            self._workers.sum(ops.as_numpy(buffer))
        return {index: ops.asarray(sums[index], device=spec.device) for index, spec in specs.items()}


def _buckets(specs: Mapping[int, Any]) -> Iterator[tuple[Any, dict[int, int]]]:
    """Few large messages cost less than many small ones. Each has a dtype, and the sizes of its parameters."""
    for dtype in dict.fromkeys(spec.dtype.compute for spec in specs.values()):
        sizes: dict[int, int] = {}
        for index, spec in specs.items():
            if spec.dtype.compute is dtype:
                if sizes and (sum(sizes.values()) + spec.size) * dtype.size > _BUCKET_BYTES:
                    yield dtype, sizes
                    sizes = {}
                sizes[index] = spec.size
        yield dtype, sizes


def is_distributed(kvstore: Any) -> bool:
    kind = getattr(kvstore, "type", kvstore)
    if not (isinstance(kvstore, Workers) or kind in _WITHIN_PROCESS or kind in _ACROSS_PROCESSES):
        raise ValueError(f"kvstore must be 'device', 'local', 'dist_sync' or None, got {kind!r}")
    return kind not in _WITHIN_PROCESS


def replicas_for(kvstore: Any, parameters: Sequence[Parameter]) -> Replicas | None:
    return Replicas(parameters) if is_distributed(kvstore) and workers().num_workers > 1 else None
