"""Reductions, scans, `topk`, products and ufuncs of Dask arrays, which give lazy Dask arrays.

`graphs.py` builds the task graphs where the call is made, with what `frozen.py` has recorded of the
user's functions. `tasks.py` and `chunks.py` run on the workers.
"""

from cubelet.integrations.dask.graphs import reduce, scan, shape_of, topk
from cubelet.integrations.dask.products import matmul

__all__ = ["matmul", "reduce", "scan", "shape_of", "topk"]
