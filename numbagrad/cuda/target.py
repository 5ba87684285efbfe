"""A GPU's side of `core.targets.Target`."""

from collections.abc import Collection

from numbagrad.base.dtypes import DType
from numbagrad.cuda.scans import scan as scan
from numbagrad.cuda.scatters import keep_last as keep_last, true_positions as true_positions
from numbagrad.cuda.sorting import argsort as argsort, find_members as find_members, sort as sort
from numbagrad.ir.tasks import Buffer, Loop, Product

ROUTINE_CHUNK = ROUTINE_LANES = 1  # a GPU needs many threads
SHORT_ROW, GROUP_COST = 1024, 1
CONVOLUTION_PIECE = 1 << 24
FEWEST_WINOGRAD_TILES = 1 << 62
LANES = 1
TRIANGLE_BLOCK = CHOLESKY_BLOCK = 32
PACKS_FACTORS = False
LARGE_MATRIX = 1 << 62
_ATTENTION_WEIGHTS = 3 << 25  # each takes 12 to 16 bytes of workspace in the backward pass
_ATTENTION_QUERIES = 64  # a block has a multiple of these, as tensor cores work in tiles


def attention_block(weights_per_query: int) -> int:
    return _ATTENTION_QUERIES * max(1, _ATTENTION_WEIGHTS // weights_per_query // _ATTENTION_QUERIES)


def panel_width(dtype: DType) -> int:
    return 1


def prepacked(product: Product, steady: Collection[Buffer | None]) -> tuple[list[Loop], Product]:
    """cuBLAS reads matrices where they lie."""
    return [], product
