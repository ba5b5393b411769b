"""Calls the module `step` of test_merged_module.py in many ways, and prints what it saw."""

import importlib
import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

SHAPES = [(40, 33), (40, 33), (7, 300), (300, 16)]


def fresh(has_nvfuser=True):
    """Return the module, newly imported, with a count of its launches."""
    sys.modules.pop("step", None)
    module = importlib.import_module("step")
    define, launch = module._define, module._launch
    module.launches = 0

    def counted(*arguments):
        module.launches += 1
        return launch(*arguments)

    def without_nvfuser():
        with mock.patch.dict(sys.modules, nvfuser_direct=None):
            return define()

    module._fusion.launch = counted
    module._fusion.define = define if has_nvfuser else without_nvfuser
    return module


def inputs(**changes):
    torch.manual_seed(0)
    weight, gradient, x, matrix = (torch.randn(shape, device="cuda") for shape in SHAPES)
    given = dict(weight=weight, gradient=gradient, rate=0.125, x=x, matrix=matrix, rows=4)  # noqa: C408
    return list((given | {name: change(given) for name, change in changes.items()}).values())


def shifted(x, by):
    return torch.cat([x.new_zeros(by), x.flatten()])[by:].view(x.shape)


def is_like_execute(function, **changes):
    ours, theirs = inputs(**changes), inputs(**changes)
    pairs = zip([*function(*ours), ours[0]], [*FD.execute(theirs), theirs[0]], strict=True)
    return all(a.stride() == b.stride() and torch.equal(a, b) for a, b in pairs)


class Subclass(torch.Tensor):
    pass


def refusal(module, given):
    before = given[0].clone()
    try:
        module.fused(*given)
    except module.Mismatch as error:
        return str(error), module.launches == 1 and torch.equal(given[0], before)
    return "it ran", False


def refusals():
    module = fresh(has_nvfuser=False)
    module.fused(*inputs())  # so that each guard also has a call to remember
    both = torch.randn(2000, device="cuda")
    changes = {
        "shape": {"x": lambda g: g["x"][1:]},
        "strides": {"x": lambda g: g["x"].t().contiguous().t()},
        "dtype": {"x": lambda g: g["x"].int()},
        "CPU": {"x": lambda g: g["x"].cpu()},
        "no tensor": {"x": lambda g: None},
        "subclass": {"x": lambda g: g["x"].as_subclass(Subclass)},
        "negated": {"x": lambda g: g["x"]._neg_view()},
        "alignment": {"x": lambda g: shifted(g["x"], 1)},
        "same tensor": {"gradient": lambda g: g["weight"]},
        "overlap": {
            "weight": lambda g: both[680:].view(40, 33),
            "gradient": lambda g: both[:1320].view(40, 33),
        },
        "fixed scalar": {"rows": lambda g: 2},
        "scalar's type": {"rate": lambda g: torch.tensor(0.5)},
    }
    found = {name: refusal(module, inputs(**each)) for name, each in changes.items()}
    found["count"] = refusal(module, inputs()[:-1])
    machines = {
        "GPU": {"gpu": (8, 0, 108)},
        "other headers": {"headers": Path(module.__file__)},
        "no headers": {"headers": Path("nowhere")},
    }
    for name, fields in machines.items():
        with mock.patch.multiple(module._fusion, _verdicts={}, **fields):
            found[name] = refusal(module, inputs())
    return found


def uses():
    module, bare = fresh(), fresh(has_nvfuser=False)
    op = module.as_op("tests::step")

    def compiled(function, backend="aot_eager", fullgraph=True):
        torch.compiler.reset()
        return torch.compile(function, backend=backend, fullgraph=fullgraph)

    def used(function, owner=module, **changes):
        before = owner.launches
        return is_like_execute(function, **changes), owner.launches - before

    other_shape, misaligned = {"x": lambda g: g["x"][:4]}, {"x": lambda g: shifted(g["x"], 1)}
    shared = {"x": lambda g: g["matrix"].view(-1)[:2100].view(7, 300)}
    return {
        "plain": used(module.fused),
        "without nvFuser": used(bare.fused, bare),
        "shared inputs that are only read": used(module.fused, **shared),
        "a view": used(module.fused, matrix=lambda g: shifted(g["matrix"], 8)),
        "a parameter": used(module.fused, matrix=lambda g: torch.nn.Parameter(g["matrix"])),
        "autocast": used(torch.autocast("cuda")(module.fused)),
        "thread": used(lambda *xs: ThreadPoolExecutor().submit(module.fused, *xs).result()),
        "op": used(op),
        "op, asked for again": used(module.as_op("tests::step")),
        "negated": used(lambda *xs: module.fused(*xs[:3], (-xs[3])._neg_view(), *xs[4:])),
        "compiled": used(compiled(module.fused), matrix=lambda g: shifted(g["matrix"], 8)),
        "compiled op": used(compiled(op)),
        "inductor": used(compiled(op, "inductor")),
        "other shape": used(module.fused, **other_shape),
        "misaligned": used(module.fused, **misaligned),
        "op, other shape": used(op, **other_shape),
        "op, misaligned": used(op, **misaligned),
        "compiled, other shape": used(compiled(module.fused, fullgraph=False), **other_shape),
        "compiled, misaligned": used(compiled(module.fused), **misaligned),
    }


def first_calls(is_wrong):
    module = fresh()
    if is_wrong:
        module._KERNELS[0].source = module._KERNELS[0].source.replace("tanhf(", "1.001f * tanhf(")
    real = SimpleNamespace(name="NVIDIA H100", major=9, minor=0, multi_processor_count=132)
    with (
        mock.patch("torch.cuda.get_device_properties", return_value=real),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        right = [is_like_execute(module.fused) for _ in range(2)]
    messages = [str(each.message) for each in caught]
    return {"warnings": messages, "launches": module.launches, "right": right}


# Inductor needs no Triton kernel for the op, and only its cache would look for Triton's driver.
mock.patch("torch.utils._triton.triton_hash_with_backend", return_value="none").start()
torch.compiler.config.force_disable_caches = True
FD = fresh()._define()
seen = {"refused": refusals(), "uses": uses()}
seen["first calls"] = {"right": first_calls(False), "wrong": first_calls(True)}
print(json.dumps(seen))
