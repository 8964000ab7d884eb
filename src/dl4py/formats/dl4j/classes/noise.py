"""Dropout and weight noise."""

from dl4py.formats.dl4j.classes import functions
from dl4py.formats.dl4j.classes.training import RateKeys, warns
from dl4py.formats.dl4j.codec import OWN_PACKAGE, InTraining, Key, java
from dl4py.nn import dropout, weight_noise

_DROPOUT = "org.deeplearning4j.nn.conf.dropout"
_WEIGHT_NOISE = "org.deeplearning4j.nn.conf.weightnoise"
# DL4J writes the first spelling, but AlphaDropout reads only the second.
_KEEP = RateKeys("p", "pschedule", "pSchedule")
_BIASES = warns(
    "DL4J puts weight noise on biases when it predicts too, so its predictions will be random",
    lambda noise: noise.covers_biases,
)

java(_DROPOUT, dropout.Dropout, dropout.SpatialDropout, keep=_KEEP)
java(_DROPOUT, dropout.AlphaDropout, keep=_KEEP, lambda_="lambda")
java(_DROPOUT, dropout.GaussianDropout, rate=RateKeys("rate", "rateSchedule"))
java(_DROPOUT, dropout.GaussianNoise, stddev=RateKeys("stddev", "stddevSchedule"))
java(
    OWN_PACKAGE,
    dropout.StochasticDepth,
    stand_in=lambda noise: dropout.Dropout(keep=noise.keep),
    difference=InTraining("would train with Dropout in place of StochasticDepth"),
)
java(
    _WEIGHT_NOISE,
    weight_noise.DropConnect,
    keep=RateKeys("weightRetainProb", "weightRetainProbSchedule"),
    extra=_BIASES,
)
java(
    _WEIGHT_NOISE,
    weight_noise.WeightNoise,
    distribution=Key(
        "distribution", functions.distribution_to_json, functions.distribution_from_json
    ),
    extra=_BIASES,
)
