import pytest

from scripts import coefficients


@pytest.mark.slow
def test_the_script_writes_the_coefficients_that_are_in_use():
    assert list(coefficients.lines()) == coefficients.OUTPUT.read_text().splitlines()
