"""What the launchers of parallel jobs tell their processes, through the environment.

An MPI library that does not know its launcher makes each process a job of its own, and reports no error.
"""

from __future__ import annotations

import os
from typing import NamedTuple


class Launcher(NamedTuple):
    name: str
    size: str  # the variable with the number of processes
    rank: str  # and that with this one's index


_TORCHRUN = Launcher("torchrun or the like", "WORLD_SIZE", "RANK")
_MPIEXECS = (
    Launcher("Open MPI's mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    Launcher("MVAPICH's launcher", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    Launcher("a PMI launcher, such as MPICH's mpiexec", "PMI_SIZE", "PMI_RANK"),
)
_PMIX = Launcher("a PMIx launcher", "", "PMIX_RANK")  # tells the size only to a library that speaks PMIx
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # from here on, Slurm numbers batch scripts and interactive shells


def _number(variable: str) -> int:
    """Or -1, if it holds none."""
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else -1


def _srun() -> Launcher:
    """By the size of the step, not of the allocation, in which a batch script or a terminal's shell runs only once."""
    is_step = 0 <= _number("SLURM_STEP_ID") < _FIRST_SPECIAL_STEP
    size = "SLURM_NTASKS" if is_step and "SLURM_STEP_NUM_TASKS" not in os.environ else "SLURM_STEP_NUM_TASKS"
    return Launcher("Slurm's srun", "" if "SLURM_PTY_PORT" in os.environ else size, "SLURM_PROCID")


def _launchers() -> list[Launcher]:
    """Those that may have started this very process. An mpiexec hands on the variables of the srun around it."""
    found = [each for each in _MPIEXECS if each.size in os.environ] or [*_MPIEXECS, _srun(), _PMIX]
    has_torchrun = {_TORCHRUN.size, _TORCHRUN.rank} <= os.environ.keys()  # either name may have other uses
    return [_TORCHRUN, *found] if has_torchrun else found


def check_started_alone(library: str) -> None:
    """For a process that is the only rank of its MPI `library`: raise if a launcher started it among others."""
    if _number("NUMBAGRAD_ALLOW_ALONE") > 0:
        return
    for launcher in _launchers():
        for variable, if_alone in ((launcher.size, 1), (launcher.rank, 0)):
            if _number(variable) > if_alone:
                raise RuntimeError(
                    f"{variable}={os.environ[variable]} says that this is one of several processes, started by "
                    f"{launcher.name}, but to {library} it is rank 0 of 1, so each would train alone. Start the job "
                    f"with the mpiexec of {library}, or give mpi4py an MPI library that matches the launcher (for "
                    "srun, see `srun --mpi=list`). To run alone on purpose, set NUMBAGRAD_ALLOW_ALONE=1"
                )
