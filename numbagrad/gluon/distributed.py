"""Data-parallel training over MPI: every rank holds the whole model, and the gradients are summed."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from numbagrad import ops, random, settings
from numbagrad.core.arrays import Array
from numbagrad.gluon.init import Initializer
from numbagrad.gluon.launchers import check_started_alone
from numbagrad.gluon.parameter import Parameter
from numbagrad.ops.interchange import NumPyArray

__all__ = ["Workers", "workers"]

_BUCKET_BYTES = 32 << 20
_PIECE_BYTES = 64 << 20  # before version 4, MPI counts in 32 bits; and a piece may have to be copied
_WITHIN_PROCESS = (None, "local", "device", "nccl", "local_allreduce_cpu", "local_allreduce_device")
_ACROSS_PROCESSES = ("dist_sync", "dist_device_sync", "dist_sync_device", "dist")
_LEAVING = -1


class Workers:
    """The ranks of an MPI job. Each collective first checks that all have come to the same one, so none hangs.

    `rank` is this process's index among the `num_workers`, and `local_rank` that among those on its host.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(f"dist_sync needs the `mpi` extra and an MPI library: {error}") from None
        self._mpi, self._world, self._process = MPI, MPI.COMM_WORLD.Dup(), os.getpid()
        self.rank: int = self._world.rank
        self.num_workers: int = self._world.size
        host = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank: int = host.rank
        if self.num_workers == 1:
            check_started_alone(MPI.get_vendor()[0])
        else:
            self._divide_cores(host)
            sys.excepthook = self._end_job
            atexit.register(self._leave)

    def _divide_cores(self, host: Any) -> None:
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        competitors = sum(1 for cores in host.allgather(own) if cores & own)
        if not os.environ.get("NUMBAGRAD_NUM_THREADS"):
            settings.set_num_threads(max(1, settings.get_num_threads() // competitors))

    def _end_job(self, _: Any, error: BaseException, __: Any) -> None:
        sys.stdout.flush()
        print(f"rank {self.rank} ends the job:", *traceback.format_exception(error), sep="\n", end="", file=sys.stderr)
        sys.stderr.flush()
        self._world.Abort(1)

    def _meet(self, collective: int, can_receive: bool = True) -> tuple[list[int], list[int]]:
        """The ranks that are at another collective than this one, and those that cannot take its result."""
        states = np.empty((self.num_workers, 2), np.int64)
        self._world.Allgather(np.array([collective, can_receive], np.int64), states)
        return np.flatnonzero(states[:, 0] != collective).tolist(), np.flatnonzero(states[:, 1] == 0).tolist()

    def _leave(self) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized() and (others := self._meet(_LEAVING)[0]):
            error = RuntimeError(f"rank {self.rank} has finished while ranks {others} wait for it; see ShardSampler")
            self._end_job(None, error, None)

    def _check_in_step(self, action: str, values: NumPyArray, receives: bool = True) -> None:
        """What one rank cannot do, all refuse."""
        is_array = isinstance(values, np.ndarray)
        what = f"{values.dtype} of shape {values.shape}" if is_array else f"a {type(values).__name__}"
        can_receive = not receives or (is_array and values.flags.writeable)
        others, read_only = self._meet(zlib.crc32(f"{action} {what}".encode()), can_receive)
        if others:
            raise RuntimeError(
                f"rank {self.rank} is to {action} {what}, but ranks {others} have finished or do "
                "something else; all ranks need the same model and the same number of steps"
            )
        if not is_array or values.dtype.hasobject:
            raise TypeError(f"cannot {action} {what}: it takes a NumPy array of numbers")
        if read_only:
            raise ValueError(f"cannot {action} in place: the array is read-only on ranks {read_only}")

    def barrier(self) -> None:
        """Wait for all ranks."""
        self._check_in_step("wait with", np.empty(0))

    def broadcast(self, values: NumPyArray) -> None:
        """Overwrite the NumPy array with rank 0's."""
        self._broadcast(values, 0)

    def _broadcast(self, values: NumPyArray, root: int) -> None:
        receives = self.rank != root
        self._check_in_step("broadcast", values, receives)
        _in_pieces(lambda piece: self._world.Bcast(piece.view(np.uint8), root), values, values.dtype, receives)

    def sum(self, values: NumPyArray) -> None:
        """Overwrite the NumPy array with the sum over all ranks. Half precision is added in float32."""
        self._check_in_step("sum", values)
        dtype = np.dtype("float32" if values.dtype.name in ("float16", "bfloat16") else values.dtype.newbyteorder("="))
        if dtype.kind not in "biufc":
            raise TypeError(f"cannot sum {dtype}: it takes a NumPy array of numbers")
        add = self._mpi.LOR if dtype.kind == "b" else self._mpi.SUM
        _in_pieces(lambda piece: self._world.Allreduce(self._mpi.IN_PLACE, piece, add), values, dtype)


def _in_pieces(send: Callable[[NumPyArray], None], values: NumPyArray, dtype: Any, receives: bool = True) -> None:
    """`send` overwrites contiguous pieces of `dtype`. They are cut in C's order, as the ranks' layouts may differ."""
    values = np.asarray(values)  # a subclass may keep its axes
    flat = values.reshape(-1) if values.flags.c_contiguous else values.flat
    step = max(1, _PIECE_BYTES // dtype.itemsize)
    for start in range(0, values.size, step):
        send(piece := np.require(flat[start : start + step], dtype, ["C", "ALIGNED"]))
        if receives and not np.may_share_memory(piece, values):
            flat[start : start + step] = piece


@cache
def workers() -> Workers:
    """This process's place in the job: `rank`, `local_rank` and `num_workers`. Without `mpiexec` it is the only rank.

    Under a launcher that does not match the MPI library, this raises.
    """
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

    def _weights_on(self, root: int, parameter: Parameter) -> NumPyArray:
        world = self._workers
        own = ops.asarray(parameter.list_data()[0]).asnumpy() if world.rank == root else None
        shape, dtype = world._world.bcast(None if own is None else (own.shape, own.dtype), root)
        world._broadcast(values := np.empty(shape, dtype) if own is None else own, root)
        return values

    def _send_new_weights(self) -> None:
        """Rank 0's, or where that has not used a parameter yet, those of the first rank that has."""
        world = self._workers
        ready = np.zeros((len(self._unsent), world.num_workers), np.int32)
        ready[:, world.rank] = [bool(parameter._arrays) for parameter in self._unsent]
        world.sum(ready)
        for parameter, ranks in zip(self._unsent, ready, strict=True):
            if ranks.any():
                values = self._weights_on(int(ranks.argmax()), parameter)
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
