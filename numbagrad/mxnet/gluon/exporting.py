"""`HybridBlock.export`."""

from __future__ import annotations

import os

from numbagrad.gluon.block import Block
from numbagrad.io.files import PathLike
from numbagrad.mxnet import files
from numbagrad.mxnet.symbol.recording import Example, record


def export_files(block: Block, example: Example, path: PathLike, epoch: int) -> tuple[str, str]:
    recording = record(block, block.collect_params(), example)
    states, used = set(recording.symbol.list_auxiliary_states()), set(recording.symbol.list_inputs())
    arrays = {f"{'aux' if key in states else 'arg'}:{key}": x for key, x in recording.stored.items() if key in used}
    graph_file, parameter_file = f"{os.fsdecode(path)}-symbol.json", f"{os.fsdecode(path)}-{epoch:04d}.params"
    files.save_parameters(parameter_file, arrays)
    recording.symbol.save(graph_file)
    return graph_file, parameter_file
