"""Telling whether two errors are the same."""

from fusionlab.search.predicates import error_signature


def test_an_error_is_the_same_whatever_its_names_and_sizes():
    said = "IterDomain bS{0}{{1 ex {1}}} of T{0} is bad (nvFuser's assertion at a.cpp:{2})".format
    assert error_signature(said(314, "( i0 * 512 )", 1)) == error_signature(said(7, 2, 1))
    assert error_signature(said(7, 2, 1)) != error_signature(said(7, 2, 2))
    nvrtc = "CUDA NVRTC compile error: x\n__tmp_pointwise_g{}.cu(99): error: {}".format
    assert error_signature(nvrtc(0, "no silu for T3")) == error_signature(
        nvrtc(4, "no silu for T12")
    )
    assert error_signature(nvrtc(0, "no silu for T3")) != error_signature(
        nvrtc(0, "no relu for T3")
    )
