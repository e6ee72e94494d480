"""Reductions, scans, sorting and grouping, written once in the kernel language for every device."""

from cubelet.algorithms.associative_scan import scan
from cubelet.algorithms.elementwise import map
from cubelet.algorithms.group.functions import bincount, reduce_by
from cubelet.algorithms.group.nonzero import flatnonzero
from cubelet.algorithms.reduce.args import ReduceArgs
from cubelet.algorithms.reduce.blueprint import ReduceBlueprint, ReduceSettings
from cubelet.algorithms.reduce.functions.cumulative import cummax, cummin, cumprod, cumsum
from cubelet.algorithms.reduce.functions.custom import reduce
from cubelet.algorithms.reduce.functions.extrema import (
    argmax,
    argmin,
    max,
    max_abs,
    min,
    nanargmax,
    nanargmin,
    nanmax,
    nanmin,
    topk,
)
from cubelet.algorithms.reduce.functions.statistics import mean, nanmean, nanstd, nanvar, std, var
from cubelet.algorithms.reduce.functions.totals import (
    all,
    any,
    count_nonzero,
    logsumexp,
    nansum,
    prod,
    sum,
)
from cubelet.algorithms.reduce.kernel import ReduceKernel
from cubelet.algorithms.reduce.operations import ReduceOperationConfig
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.sort.functions import argsort, sort
from cubelet.algorithms.sort.searching import searchsorted

__all__ = [
    "ReduceArgs",
    "ReduceBlueprint",
    "ReduceKernel",
    "ReduceOperationConfig",
    "ReduceSettings",
    "Reduction",
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "count_nonzero",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "flatnonzero",
    "logsumexp",
    "map",
    "max",
    "max_abs",
    "mean",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanstd",
    "nansum",
    "nanvar",
    "prod",
    "reduce",
    "reduce_by",
    "scan",
    "searchsorted",
    "sort",
    "std",
    "sum",
    "topk",
    "var",
]
