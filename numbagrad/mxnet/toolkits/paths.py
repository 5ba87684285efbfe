"""Gives Gluon's modules the private functions and the submodules that MXNet's have."""

from numbagrad.mxnet.gluon import block, contrib, nn, rnn
from numbagrad.mxnet.toolkits import formats

vars(block).update(_flatten=formats.flatten, _regroup=formats.regroup)

# MXNet's packages export all that their files define, so each module here stands for its own files too.
for _module, _files in (
    (nn, "activations basic_layers conv_layers"),
    (rnn, "rnn_cell rnn_layer"),
    (contrib.nn, "basic_layers"),
    (contrib.rnn, "rnn_cell conv_rnn_cell"),
    (contrib.cnn, "conv_layers"),
    (contrib.data, "sampler"),
):
    vars(_module).update(dict.fromkeys(_files.split(), _module))
