"""`fusionlab extract`."""

import re

from support.command import fusionlab, run, write_cases

BODY = """
@case
def layer(fd):
    x, w = cuda(64, 256), cuda(512, 256)
    turned = fd.ops.permute(fd.ops.exp(fd.from_pytorch(x)), [1, 0])
    product = fd.ops.matmul(fd.from_pytorch(w), turned)
    fd.add_output(fd.ops.sum(fd.ops.sin(product), [1]))
    return [x, w]

@case
def shifted(fd):
    x = cuda(4096, 1028)
    inner = fd.ops.segment_set(fd.ops.slice(fd.from_pytorch(x), [0, 1], [4096, 1025]))
    fd.add_output(fd.ops.exp(inner))
    return [x]
"""


def extract(folder, case, segment):
    options = ["-k", case, "--segment", segment, "--output", "one.py", "--gpu", "h100"]
    return fusionlab(folder, "extract", write_cases(folder, BODY), *options)


def test_a_segment_becomes_a_script_that_is_scheduled_in_the_same_way(tmp_path):
    ran = extract(tmp_path, "layer", 2)
    assert "(reduction, line 13)" in ran.out
    assert "in the same way" in ran.out
    (alone,) = run(tmp_path, "one.py")["layer_segment2"]["segments"]
    assert [op["op"] for op in alone["ops"]] == ["sin", "sum"]
    assert (alone["scheduler"], alone["inputs"][0]["shape"]) == ("reduction", [512, 64])


def test_an_input_has_the_strides_that_it_had_in_the_whole(tmp_path):
    extract(tmp_path, "layer", 1)
    script = (tmp_path / "one.py").read_text()
    assert re.findall(r"fd\.ops\.(\w+)", script) == ["matmul"]
    assert ".as_strided([256, 64], [1, 256])" in script


def test_it_says_when_nvfuser_schedules_it_differently_alone(tmp_path):
    """In the whole, this kernel's input starts off its alignment."""
    ran = extract(tmp_path, "shifted", 1)
    assert "schedules it differently" in ran.out
    assert "vector width: 1 → 4" in ran.out
    assert ".as_strided([4096, 1024], [1028, 1])" in (tmp_path / "one.py").read_text()


def test_a_segment_that_is_not_there_is_refused(tmp_path):
    ran = extract(tmp_path, "shifted", 2)
    assert (ran.status, ran.err) == (
        2,
        "error: --segment 2: shifted has 2 segments, numbered from 0\n",
    )
