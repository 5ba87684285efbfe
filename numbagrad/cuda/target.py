"""A GPU's side of `core.targets.Target`."""

from numbagrad.cuda.scans import scan as scan
from numbagrad.cuda.scatters import keep_last as keep_last, true_positions as true_positions

MERGE_CHUNK, SEARCH_CHUNK = 8, 1  # small, as a GPU needs many threads
ATTENTION_MIN_QUERIES, ATTENTION_WEIGHTS = 96, 1 << 18  # not tuned for a GPU
