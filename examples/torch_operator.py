"""A kernel as a PyTorch operator, in a model that trains: python examples/torch_operator.py

It is the gate of a SwiGLU layer, `silu(gate) * up`. Cubelet derives the backward pass.
The model runs under `torch.compile`, which needs a C++ compiler for its own part.
"""

import math

import torch

import cubelet as cb


@cb.kernel
def gate_kernel(gate, up, out):
    i = cb.grid_index()
    out[i] = gate[i] / (1 + math.exp(-gate[i])) * up[i]


@cb.torch_op
def swiglu(gate, up):
    out = cb.empty_like(gate)
    gate_kernel.forall(gate.shape)(gate, up, out)
    return out


def plain_swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


def train(activation, steps: int = 50, compiled: bool = False) -> list[float]:
    """The losses of a network with one hidden layer, as it learns a product of sines."""
    torch.manual_seed(0)
    x = torch.randn(256, 2)
    target = x.sin().prod(dim=1, keepdim=True)
    first, second = torch.nn.Linear(2, 64), torch.nn.Linear(32, 1)
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.02)

    def error():
        return torch.nn.functional.mse_loss(second(activation(*first(x).chunk(2, -1))), target)

    loss_of = torch.compile(error, fullgraph=True) if compiled else error
    losses = []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = loss_of()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    ours, theirs = train(swiglu, compiled=True), train(plain_swiglu)
    for step in range(0, len(ours), 7):
        print(f"step {step:2}: loss {ours[step]:.6f} with Cubelet, {theirs[step]:.6f} without")


if __name__ == "__main__":
    main()
