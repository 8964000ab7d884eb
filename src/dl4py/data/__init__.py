"""Data sets, and the preprocessing that is stored with a model."""

from dl4py.data.dataset import DataSet, MultiDataSet
from dl4py.data.folders import ImageFolder
from dl4py.data.images import ImagePreprocessor
from dl4py.data.multi_normalizers import (
    ImageMultiPreProcessingScaler,
    MultiNormalizerHybrid,
    MultiNormalizerMinMaxScaler,
    MultiNormalizerStandardize,
)
from dl4py.data.normalizers import (
    ImagePreProcessingScaler,
    NormalizerMinMaxScaler,
    NormalizerStandardize,
    VGG16ImagePreProcessor,
)
from dl4py.data.sequences import read_csv_sequences
from dl4py.data.tables import Table, read_csv

__all__ = [
    "DataSet",
    "ImageFolder",
    "ImageMultiPreProcessingScaler",
    "ImagePreProcessingScaler",
    "ImagePreprocessor",
    "MultiDataSet",
    "MultiNormalizerHybrid",
    "MultiNormalizerMinMaxScaler",
    "MultiNormalizerStandardize",
    "NormalizerMinMaxScaler",
    "NormalizerStandardize",
    "Table",
    "VGG16ImagePreProcessor",
    "read_csv",
    "read_csv_sequences",
]
