"""`@case` and `@expect`."""

import pytest

import fusionlab


@pytest.mark.parametrize("wrong", [{}, {"kernels": "1"}, {"miss": 0}])
def test_an_expectation_of_nothing_or_of_a_wrong_type_is_refused(wrong):
    with pytest.raises(TypeError, match="@expect"):
        fusionlab.expect(**wrong)
