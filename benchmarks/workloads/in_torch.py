"""The kernel rows in PyTorch."""

import torch


def softmax(x):
    x = torch.from_numpy(x)
    out = torch.empty_like(x)
    return lambda: torch.softmax(x, 1, out=out)


def layer_norm(x, gain, shift, epsilon):
    x, gain, shift = map(torch.from_numpy, (x, gain, shift))
    return lambda: torch.nn.functional.layer_norm(x, gain.shape, gain, shift, epsilon)
