"""Naming GPUs."""

from fusionlab.targets import devices


def test_each_gpu_is_found_once_however_it_is_spelt():
    found = devices.find(["cuda", "H100", "CUDA:0", "cuda:1", "h100"])
    assert [device.name for device in found] == ["cuda:0", "h100", "cuda:1"]


def test_a_real_gpu_is_counted_among_the_visible_ones(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    (device,) = devices.find(["cuda:1"])
    assert device.fork_environment() == {"CUDA_VISIBLE_DEVICES": "6"}
