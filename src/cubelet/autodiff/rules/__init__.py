"""Hand-written gradients of the algorithms, which are faster and steadier than their kernels'.

A rule is `rule(tape, function, *args)`, under the name that the algorithm passes to `tape.apply`.
It makes the call through `Tape.call`, with a `pull` that adds to the gradients of the inputs.
"""

from cubelet.autodiff.rules import products, reductions, scans, selections
from cubelet.autodiff.tape import RULES

RULES.update(
    bincount=reductions.bincount,
    cumulate=scans.cumulate,
    indices=selections.indices,
    matmul=products.matmul,
    reduce=reductions.reduce,
    reduce_by=reductions.reduce_by,
    sort=selections.sort,
    topk=selections.topk,
)
