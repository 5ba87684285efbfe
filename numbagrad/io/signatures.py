"""What a file is, by its first bytes: one of our formats, or something that is often taken for one."""

from __future__ import annotations

import re

from numbagrad.io import mxnet_binary

SAFETENSORS, INDEX, NPY, NPZ, MXNET = "safetensors", "an index of shards", ".npy", ".npz", "MXNet's format"

_CONVERSION = (
    "; convert it where PyTorch is installed: `safetensors.torch.save_file("
    "{{name: x.contiguous().clone() for name, x in {}.items()}}, 'model.safetensors')`"
)
TORCHSCRIPT = "it is a PyTorch file of TorchScript, which is never loaded" + _CONVERSION.format(
    "torch.jit.load(path, 'cpu').state_dict()"
)
PYTORCH = (
    "it is a PyTorch file, which holds a pickle and is never loaded"
    + _CONVERSION.format("torch.load(path, 'cpu', weights_only=True)")
    + ". Of a checkpoint that holds more than weights, take the entry with the state dict"
)

_TEXT = rb"(\xef\xbb\xbf)?\s*"
# In order: safetensors starts with the length of its header, which can look like anything that comes after it here.
_FORMATS = {
    rb"\x93NUMPY": NPY,
    rb"PK(\x03\x04|\x05\x06)": NPZ,
    re.escape(mxnet_binary.START): MXNET,
    rb".{4}\0{4}\s*\{": SAFETENSORS,
    _TEXT + rb'\{\s*"': INDEX,
}
_MISTAKES = {
    rb"\Z": "it is empty",
    rb"\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": PYTORCH,  # as before version 1.6
    rb"\x80[\x02-\x05]": "it is a pickle; those run code when read, and are not loaded",
    rb"version https://git-lfs": "it is a pointer of Git LFS, in place of the contents; `git lfs pull` fetches them",
    _TEXT + rb"<(?i:!doctype|html|\?xml)": "it is a web page, as a download that went wrong leaves",
    rb"\x89HDF": "it is an HDF5 file, as Keras writes; read it with h5py",
    rb"GGUF": "it is a GGUF file, as llama.cpp reads; look for the model's safetensors",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd": "it is compressed, with gzip or the like; unpack it first",
}


def format_of(path: str) -> str | None:
    """None if the contents do not tell. A ValueError says what they are, if that is nothing that we read."""
    with open(path, "rb") as file:
        start = file.read(64)

    def found_in(table: dict[bytes, str]) -> str | None:
        return next((value for pattern, value in table.items() if re.match(pattern, start, re.DOTALL)), None)

    if (file_format := found_in(_FORMATS)) is None and (mistake := found_in(_MISTAKES)):
        raise ValueError(mistake)
    return file_format
