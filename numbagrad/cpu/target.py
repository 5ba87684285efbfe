"""The CPU's side of `core.targets.Target`."""

from __future__ import annotations

from numbagrad.base.layout import Shape
from numbagrad.cpu.gemm import panel_width as panel_width
from numbagrad.cpu.membership import find_members as find_members
from numbagrad.cpu.prepacking import prepacked as prepacked
from numbagrad.cpu.products import LARGE_MATRIX as LARGE_MATRIX
from numbagrad.cpu.scans import scan as scan, true_positions as true_positions
from numbagrad.cpu.sorting import argsort as argsort, sort as sort
from numbagrad.ir.tasks import Access, Displacement, Task

ROUTINE_CHUNK, ROUTINE_LANES = 4096, 16
SHORT_ROW, GROUP_COST = 512, 16
CONVOLUTION_PIECE = 1 << 18  # these stay in the cache
FEWEST_WINOGRAD_TILES = 32
LANES = 16
TRIANGLE_BLOCK, CHOLESKY_BLOCK = 256, 64
PACKS_FACTORS = True
_ATTENTION_MIN_QUERIES = 96  # enough to repay packing the keys
_ATTENTION_WEIGHTS = 1 << 18  # about what fits the cache


def attention_block(weights_per_query: int) -> int:
    return max(_ATTENTION_MIN_QUERIES, _ATTENTION_WEIGHTS // weights_per_query)


def keep_last(shape: Shape, displacements: Access, indexed: Shape, displacement: Displacement) -> list[Task]:
    """Nothing to do: the stores to any one element run in order."""
    return []
