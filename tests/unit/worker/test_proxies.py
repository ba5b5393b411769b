"""Stand-ins for what a toolchain lacks, and the refusal of fusions for several GPUs."""

import pytest

from fusionlab.errors import FusionError
from fusionlab.worker.compat import proxies
from fusionlab.worker.compat.proxies import Ignored


def test_a_device_mesh_is_refused_as_multi_gpu_and_remembered_in_case_that_is_caught(monkeypatch):
    monkeypatch.setattr(proxies, "refused", set())
    with pytest.raises(FusionError, match="multi-GPU") as caught:
        Ignored("DeviceMesh")([0, 1])
    assert proxies.refused == {str(caught.value)}


def test_a_stand_in_tells_of_calls_and_gives_no_answer_that_a_script_could_believe():
    calls = []
    axis = Ignored("axis", on_call=lambda: calls.append(1))
    assert not calls
    axis(0).parallelize("grid_x")
    assert calls
    with pytest.raises(FusionError, match="has no `axis"):
        assert axis(0).is_reduction()
