"""GluonTS's estimators, predictors and distributions."""

import pickle
from pathlib import Path
from unittest import mock

import numpy as np
from harness import main, mx, normal

# isort: split
import gluonts.mx as ts
from gluonts.dataset.common import ListDataset
from gluonts.model.predictor import Predictor
from gluonts.mx import distribution as distributions
from gluonts.mx.trainer.callback import Callback
from gluonts.mx.trainer.model_averaging import ModelAveraging, SelectNBestSoftmax
from gluonts.mx.trainer.model_iteration_averaging import Alpha_Suffix, ModelIterationAveraging

SMALL = {"freq": "D", "prediction_length": 2, "context_length": 4, "batch_size": 4}
RECURRENT = {"num_layers": 1, "num_cells": 6, "dropout_rate": 0.0}
ESTIMATORS = {
    "DeepAR": SMALL | RECURRENT | {"num_layers": 2, "lags_seq": [1, 2, 7]},
    "SimpleFeedForward": SMALL | {"freq": None, "num_hidden_dimensions": [6], "batch_normalization": True},
    "Transformer": SMALL | {"dropout_rate": 0.0, "model_dim": 8, "num_heads": 2, "lags_seq": [1, 2]},
    "MQCNN": SMALL | {"channels_seq": [4, 4], "dilation_seq": [1, 2], "kernel_size_seq": [2, 2]},
    "MQRNN": SMALL,
    "NBEATS": SMALL | {"num_stacks": 3, "widths": [8], "stack_types": ["T", "S", "G"],
        "expansion_coefficient_lengths": [2]},
    "DeepState": SMALL | RECURRENT | {"context_length": None, "past_length": 4, "cardinality": [1],
        "use_feat_static_cat": False},
    "WaveNet": SMALL | {"context_length": None, "num_bins": 16, "n_residue": 4, "n_skip": 4, "dilation_depth": 2},
    "DeepFactor": SMALL | {"num_hidden_global": 4, "num_factors": 2},
    "CanonicalRNN": SMALL | {"batch_size": None, "num_cells": 4},
    "DeepRenewalProcess": SMALL | RECURRENT | {"freq": None},
    "GaussianProcess": SMALL | {"cardinality": 3},
    "TemporalFusionTransformer": SMALL | {"hidden_dim": 4, "num_heads": 2, "dropout_rate": 0.0},
    "DeepVAR": SMALL | RECURRENT | {"target_dim": 3, "rank": 2, "lags_seq": [1, 2]},
    "GPVAR": SMALL | RECURRENT | {"target_dim": 3, "lags_seq": [1, 2]},
    "LSTNet": SMALL | {"freq": None, "context_length": 8, "num_series": 3, "skip_size": 2, "ar_window": 2,
        "channels": 2, "kernel_size": 2, "dropout_rate": 0.0, "rnn_num_cells": 4, "rnn_num_layers": 1},
}  # fmt: skip


def dataset(is_multivariate=False):
    values = 3 + np.sin(np.arange(40) + np.arange(3)[:, None]) + np.random.rand(3, 40)
    entries = [{"start": "2020-01-01", "target": each} for each in ([values] if is_multivariate else values)]
    return ListDataset(entries, "D", one_dim_target=not is_multivariate)


def means_for_samples():
    """The two sides' random numbers differ."""

    def sample(self, num_samples=None, dtype=None):
        return self.mu if num_samples is None else self.mu.expand_dims(0).repeat(num_samples, 0)

    return mock.patch.object(distributions.StudentT, "sample", sample)


def forecasts(predictor, data):
    return np.stack([each.quantile(0.5) for each in predictor.predict(data)])


def trained(run, name, data, **changes):
    class Sharing(Callback):
        def on_network_initializing_end(self, training_network):
            run.share(training_network)

        def on_train_epoch_end(self, epoch_no, epoch_loss, training_network, trainer):
            run.keep("loss", epoch_loss, 1e-3)
            run.keep_parameters(
                "gradients", training_network, lambda p: p.grad() if p.grad_req != "null" else None, 1e-2
            )
            return True

    is_hybridized = name not in ("DeepState", "WaveNet", "DeepRenewalProcess")
    trainer = ts.Trainer(epochs=2, num_batches_per_epoch=2, hybridize=is_hybridized, callbacks=[Sharing()])
    options = {key: value for key, value in (ESTIMATORS[name] | changes).items() if value is not None}
    predictor = getattr(ts, f"{name}Estimator")(trainer=trainer, **options).train(data)
    run.keep_parameters("weights", predictor.prediction_net, lambda p: p.data(), 1e-2)
    return predictor


def estimator(run, name):
    data = dataset(name in ("DeepVAR", "GPVAR", "LSTNet"))
    predictor = trained(run, name, data)
    run.share(predictor.prediction_net)
    with means_for_samples():
        found = forecasts(predictor, data)
    is_sampled = name in ("DeepState", "WaveNet", "DeepFactor", "GaussianProcess", "DeepVAR", "GPVAR")
    is_sampled |= name == "DeepRenewalProcess"
    run.keep("forecasts", np.isfinite(found) if is_sampled else found, 1e-3)


def deep_ar(run):
    """The writer serializes both kinds of predictor, and the reader loads them."""
    data = dataset()
    predictor = trained(run, "DeepAR", data, num_parallel_samples=2000)
    sampled, blocks, graph = folders = [Path(run.path()) for _ in range(3)]
    if run.is_writer:
        for folder in folders:
            folder.mkdir()
        predictor.serialize(blocks)
        predictor.as_symbol_block_predictor(dataset=data).serialize(sampled)
        with means_for_samples():
            predictor.as_symbol_block_predictor(dataset=data).serialize(graph)
    for folder in (blocks, graph):
        with means_for_samples():
            run.keep("means", forecasts(Predictor.deserialize(folder), data))
    for folder in (blocks, sampled):
        run.keep("medians", forecasts(Predictor.deserialize(folder), data) + 3, 0.1)


def going_on(run):
    """With averaging, validation and a predictor to start from, which is pickled first."""
    data, options = dataset(), ESTIMATORS["DeepAR"]
    first = trained(run, "DeepAR", data)
    run.share(first.prediction_net)
    again = pickle.loads(pickle.dumps(first))
    assert again == first
    averaging = [ModelIterationAveraging(Alpha_Suffix(3, 0.5)), ModelAveraging(SelectNBestSoftmax(2))]
    trainer = ts.Trainer(epochs=3, num_batches_per_epoch=1, callbacks=averaging)
    predictor = ts.DeepAREstimator(trainer=trainer, **options).train_from(again, data, data)
    run.keep_parameters("weights", predictor.prediction_net, lambda p: p.data(), 1e-3)


def zoneout(run):
    """DeepAR's default has dropout, which is random, so only its end is compared."""
    data = dataset()
    for cell in ("ZoneoutCell", "RNNZoneoutCell", "VariationalDropoutCell", "VariationalZoneoutCell"):
        options = SMALL | {"num_cells": 4, "dropoutcell_type": cell, "alpha": 0.1, "beta": 0.1}
        predictor = ts.DeepAREstimator(trainer=ts.Trainer(epochs=1, num_batches_per_epoch=2), **options).train(data)
        run.share(predictor.prediction_net)
        with means_for_samples():
            run.keep(cell, forecasts(predictor, data))


def outputs(run):
    """Each distribution's loss, its gradient, and the shape of its samples."""
    d, fractions, counts = distributions, mx.nd.array(np.random.rand(4)), mx.nd.array([0, 1, 2, 1])
    vectors = normal(4, 3).softmax()
    for output, target in [
        *[(kind(), fractions) for kind in (d.GaussianOutput, d.StudentTOutput, d.LaplaceOutput, d.GammaOutput)],
        *[(kind(), fractions) for kind in (d.BetaOutput, d.LogitNormalOutput, d.GenParetoOutput)],
        *[(kind(), counts) for kind in (d.PoissonOutput, d.NegativeBinomialOutput)],
        (d.CategoricalOutput(3), counts),
        (d.PiecewiseLinearOutput(3), fractions),
        (d.MixtureDistributionOutput([d.GaussianOutput(), d.LaplaceOutput()]), fractions),
        (d.MultivariateGaussianOutput(3), vectors),
        (d.LowrankMultivariateGaussianOutput(3, 2), vectors),
        (d.DirichletOutput(3), vectors),
    ]:
        net, x = output.get_args_proj(), normal(4, 5)
        run.prepare(net, x)
        run.train(net, lambda net=net, x=x, output=output, target=target: output.distribution(net(x)).loss(target))
        run.keep("samples", np.isfinite(output.distribution(net(x)).sample(3).asnumpy()))


main(globals())
