"""A sweep over shapes and GPUs."""

import re

from support.command import run_cases

SOFTMAX = """
@case(shape=[(8192, 30522), (13, 30522), (8192, 50257), (8192, 128256)])
def softmax(fd, shape):
    x = cuda(*shape)
    t = fd.from_pytorch(x)
    exp = fd.ops.exp(fd.ops.sub(t, fd.ops.max(t, [1], keepdim=True)))
    fd.add_output(fd.ops.div(exp, fd.ops.sum(exp, [1], keepdim=True)))
    return [x]
"""


def test_a_softmax_is_cut_by_its_shape_and_its_gpu(tmp_path):
    ran = run_cases(tmp_path, SOFTMAX, gpu="h100,a100,rtx4090")
    segments = [len(each["segments"]) or each["status"] for each in ran.results]
    assert segments == [*(1, 1, 1), *(3, 1, 3), *("error", 3, 3), *(1, 3, 3)]
    assert "Vectorized accesses" in ran.results[6]["error"]
    first = ran.report.partition("\n## ")[0]
    assert "| Case | h100 | a100 | rtx4090 |" in first
    assert re.search(r"\| `softmax\[shape=\(8192, 50257\)\]` \| \*\*error\*\* \| 3 kernels", first)
    assert re.search(r"gpu h100 → a100: status error → ok .* at `shape=\(8192, 50257\)`", first)
    assert re.search(r"a100: 1 kernel → 3; .* µs → ~.* µs at `shape=\(8192, 128256\)`", first)
