"""Cubelet assumes nothing of its process that Python does not promise."""

import collections
import os
import sys

import numpy as np
import pytest

import cubelet as cb


@pytest.mark.core
def test_a_kernel_prints_nothing_where_there_is_no_stdout(device, monkeypatch):
    @cb.kernel
    def show(x):
        print(x[0])
        x[0] = 1

    if device.runtime.prefix == "wgpu":
        pytest.skip("WebGPU has no print")
    x = cb.zeros(1, device=device)
    monkeypatch.setattr(sys, "stdout", None)
    show.forall(1)(x)
    assert x.item() == 1


@pytest.mark.parametrize("mapping", [dict, collections.UserDict])
def test_repeated_launches_follow_a_replaced_environ(mapping, monkeypatch):
    @cb.kernel
    def race(x):
        x[0] = cb.ABSOLUTE_POS

    def launch_often():
        for _ in range(5):
            race[1, 2](np.ones(1))
            assert cb.sum(np.ones(3)) == 3

    launch_often()
    for _ in range(2):
        monkeypatch.setattr(os, "environ", mapping(os.environ, CUBELET_DEVICE="sim"))
        with pytest.raises(cb.SanitizerError):
            race[1, 2](np.ones(1))
        del os.environ["CUBELET_DEVICE"]
        launch_often()
        os.environ["CUBELET_DEVICE"] = "sim"
        with pytest.raises(cb.SanitizerError):
            race[1, 2](np.ones(1))
