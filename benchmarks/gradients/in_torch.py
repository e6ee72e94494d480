"""RMS norm, forward and backward: as a kernel under `cb.torch_op`, and as PyTorch's own."""

import torch

import cubelet as cb
from benchmarks.gradients.problems import EPS


@cb.kernel
def normalise(x, weight, out):
    row, width, total = cb.CUBE_POS, x.shape[1], 0.0
    for k in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        total += x[row, k] ** 2
    scale = cb.rsqrt(cb.plane_sum(total) / width + EPS)
    for k in range(cb.UNIT_POS, width, cb.CUBE_DIM):
        out[row, k] = x[row, k] * scale * weight[k]


@cb.torch_op
def rms_norm(x, weight):
    out = cb.empty_like(x)
    normalise[len(x), 32](x, weight, out)
    return out


def builtin(x, weight):
    return torch.nn.functional.rms_norm(x, x.shape[1:], weight, EPS)


def norm(data, is_ours):
    x, weight, cotangent = map(torch.from_numpy, data)
    inputs, operator = (
        (x.requires_grad_(), weight.requires_grad_()),
        rms_norm if is_ours else builtin,
    )

    def run():
        result = operator(*inputs)
        return result.detach(), *torch.autograd.grad(result, inputs, cotangent)

    return run
