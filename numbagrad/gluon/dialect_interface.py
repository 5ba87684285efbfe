"""The private members of Gluon's classes on which a dialect, such as `numbagrad.mxnet`, may depend.

A dialect derives its classes from ours. Besides their public members it may override the `hooks`,
which our code calls and whose defaults it may call too, and it may call or read the `helpers`.
Each has its types and its meaning where it is defined. Whoever changes one must look at the
dialects; all other private members can change freely, as a test holds the dialects to this table.

Our own layers see only plain Arrays. Blocks that run other blocks pass on whatever they are given,
and compute only through hooks.
"""

from typing import NamedTuple

from numbagrad.gluon import data, init, loss, metric, nn, optimizer, rnn
from numbagrad.gluon.block import Block, HybridBlock
from numbagrad.gluon.metric.base import Averaged, Pooled
from numbagrad.gluon.parameter import Parameter
from numbagrad.gluon.rnn.base import Stateful
from numbagrad.gluon.rnn.layers import FusedLayer
from numbagrad.gluon.trainer import Trainer


class Members(NamedTuple):
    hooks: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()


INTERFACE: dict[type, Members] = {
    # Which parameters a block has, what they are called, and the class of the arrays that they hand out
    Block: Members(
        hooks=("_parameter", "_parameters", "_name_in_paths", "_match_stored", "_run", "_infer_own_shapes"),
        helpers=("_walk", "_by_path", "_reg_params", "_children", "_register", "_forget_traces"),
    ),
    HybridBlock: Members(hooks=("_run_traced", "_settings"), helpers=("_is_hybridized",)),
    Parameter: Members(
        hooks=("_handle", "_on_device_of", "_absent_error", "_shape", "_deferred"),
        helpers=("_on", "_all", "_arrays", "_has_shape", "_hold", "_is_differentiable"),
    ),
    init.Initializer: Members(hooks=("_init_weight",)),
    Trainer: Members(hooks=("_optimizers", "_apply")),
    # What blocks compute between the calls of their children
    nn.Sequential: Members(hooks=("_as_arguments",)),
    nn.Concatenate: Members(hooks=("_join",)),
    nn.Lambda: Members(hooks=("_namespaces",), helpers=("_function",)),
    Stateful: Members(hooks=("_compute",)),
    rnn.RecurrentCell: Members(hooks=("_is_merged", "_as_list", "_zero_states")),
    # The layers' settings, from which a dialect builds their graphs
    nn.Activation: Members(helpers=("_act_type",)),
    nn.AvgPool2D: Members(
        helpers=("_rank", "_reduction", "_layout", "_size", "_strides", "_padding", "_ceil_mode", "_count_include_pad")
    ),
    nn.BatchNorm: Members(helpers=("_axis", "_epsilon", "_momentum", "_center", "_scale", "_use_global_stats")),
    nn.Conv2D: Members(helpers=("_channels", "_groups", "_kernel", "_sliding", "_weight_shape", "_in_channels")),
    nn.Dense: Members(helpers=("_units", "_flatten", "_activation")),
    nn.Dropout: Members(helpers=("_rate", "_axes")),
    nn.GELU: Members(helpers=("_approximation",)),
    nn.LeakyReLU: Members(helpers=("_alpha",)),
    nn.PixelShuffle2D: Members(helpers=("_factors",)),
    nn.Swish: Members(helpers=("_beta",)),
    rnn.LSTMCell: Members(helpers=("_recurrent_activation",)),
    data.vision.transforms.Cast: Members(helpers=("_arguments",)),
    loss.CTCLoss: Members(helpers=("_label_layout",)),
    loss.HingeLoss: Members(helpers=("_margin",)),
    loss.HuberLoss: Members(helpers=("_rho",)),
    loss.LogisticLoss: Members(helpers=("_label_format",)),
    loss.PoissonNLLLoss: Members(helpers=("_compute_full",)),
    loss.SigmoidBCELoss: Members(helpers=("_from_sigmoid",)),
    # Layers and losses whose parameters or results differ
    nn.Embedding: Members(hooks=("_indices",), helpers=("_input_dim", "_output_dim")),
    nn.GroupNorm: Members(hooks=("_per_channel", "_affine"), helpers=("_num_groups",)),
    FusedLayer: Members(
        hooks=("_declare_parameters", "_set_input_size", "_input_size", "_weights"),
        helpers=("_stack", "_names_by_field", "_use_sequence_length"),
    ),
    loss.Loss: Members(hooks=("_reduce",), helpers=("_other_axes", "_weight", "_batch_axis")),
    loss.SoftmaxCrossEntropyLoss: Members(hooks=("_indices",), helpers=("_sparse_label", "_from_logits")),
    # The class of the arrays in batches, their order, and where data sets are kept
    data.DataLoader: Members(hooks=("_random_sampler", "_default_stack")),
    data.RandomSampler: Members(helpers=("_indices",)),
    data.batchify.Batchify: Members(hooks=("_array",)),
    data.vision.datasets.Images: Members(hooks=("_handle",)),
    data.vision.ImageFolderDataset: Members(hooks=("_reader", "_list_images")),
    data.vision.datasets.Downloadable: Members(hooks=("_default_root",)),
    # Other formulas for optimizers, and the parts of a step that a dialect offers as operators
    optimizer.Optimizer: Members(
        hooks=("_rates", "_decay", "_master_is_first", "_index_update_count"),
        helpers=("_get_lrs", "_get_wds", "_has_master", "_master_and_state", "_prepared"),
    ),
    optimizer.AdaGrad: Members(hooks=("_root",)),
    optimizer.DCASGD: Members(hooks=("_compensated",)),
    optimizer.LAMB: Members(helpers=("_moments", "_direction", "_trust")),
    # Other formulas for metrics
    metric.EvalMetric: Members(hooks=("_score_of",), helpers=("_add", "_kwargs")),
    metric.CompositeEvalMetric: Members(hooks=("_registry",)),
    metric.CrossEntropy: Members(hooks=("_likelihoods", "_classes")),
    Averaged: Members(hooks=("_per_sample",)),
    Pooled: Members(hooks=("_statistics",), helpers=("_score", "_gathered")),
}
