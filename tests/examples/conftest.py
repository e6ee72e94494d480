import warnings

import pytest

import cubelet as cb


@pytest.fixture(autouse=True)
def no_kernel_warnings():
    """An ordinary program never gets one."""
    with warnings.catch_warnings(action="error", category=cb.KernelWarning):
        yield
