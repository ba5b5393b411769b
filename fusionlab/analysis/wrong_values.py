"""Putting a failed value check into words, with its kernel, its tensor and the user's lines."""

import re

from fusionlab.formatting import format_shapes, pluralize
from fusionlab.ir import dtypes
from fusionlab.ir.places import format_lines
from fusionlab.results.answers import BadIndex, Checked, Failure, Fault
from fusionlab.results.result import MERGED, Profile, Segment, Tensor


def failure(checked: Checked, profile: Profile) -> Failure | None:
    """Return the failure that a check amounts to, if any."""
    whose = "the module's" if profile.plan == MERGED else "nvFuser's"
    differ = f"{whose} values differ from the torch reference: {checked.check.detail}"
    if fault := checked.fault:
        index = _segment_of_launch(fault, profile)
        segment = None if index is None else profile.segments[index]
        kernel = f"the kernel {fault.kernel}" if fault.kernel else "a kernel"
        message = f"{kernel}{_of_segment(index, profile)} {_what_it_did(fault, segment)}"
        if checked.check.outcome == "differs":
            message += f". {differ}"
        if checked.bad_index:
            message += f". The {_out_of_range(checked.bad_index, profile)}"
    elif checked.bad_index:
        message = f"the {_out_of_range(checked.bad_index, profile)}"
        return Failure("error", message, value=checked.bad_index.value)
    elif checked.check.outcome == "differs":
        index = _segment_of_output(checked.output, profile)
        message = differ
        if index is not None:
            message += f". It is a result{_of_segment(index, profile)}"
    else:
        return None
    if shapes := checked.check.shapes:
        message += f". This was at smaller inputs with the same kernels: {format_shapes(shapes)}"
    lines = [] if index is None else profile.segments[index].lines
    return Failure("error", message, lines[-1] if lines else None)


def _out_of_range(bad: BadIndex, profile: Profile) -> str:
    lines = format_lines([profile.program.producers()[bad.value]]) if profile.program else ""
    where = f" on {lines}" if lines else ""
    return (
        f"index {bad.index:,} is out of range for {bad.op}{where}, where the size is {bad.size:,}"
    )


def _segment_of_launch(fault: Fault, profile: Profile) -> int | None:
    generated = [index for index, segment in enumerate(profile.segments) if segment.is_generated]
    return generated[fault.launch] if fault.kernel and fault.launch < len(generated) else None


def _segment_of_output(position: int | None, profile: Profile) -> int | None:
    if position is None or profile.program is None:
        return None
    value = profile.program.outputs[position].value
    segments = enumerate(profile.segments)
    return next((i for i, each in segments if any(t.value == value for t in each.outputs)), None)


def _of_segment(index: int | None, profile: Profile) -> str:
    if index is None:
        return ""
    lines = format_lines(profile.segments[index].ops)
    return f" of segment {index}" + (f" ({lines})" if lines else "")


def _what_it_did(fault: Fault, segment: Segment | None) -> str:
    thread = f"thread {fault.thread} of block {fault.block}"
    if fault.kind == "abort":
        return f"stops{f' in {thread}' if fault.thread else ''}: {fault.place}"
    if fault.kind == "deadlock":
        at = f" at {_place(fault, segment)}" if fault.parameter is not None else ""
        return (
            f"deadlocks: {thread} waits for {fault.place}{at}, at line {fault.ptx_line} of its PTX"
        )
    if fault.kind == "never written":
        return f"leaves a gap: {_place(fault, segment)} is never written"
    access = f"{'writes' if fault.is_store else 'reads'} {pluralize(fault.size, 'byte')}"
    if rival := fault.rival:
        return (
            f"has a race at {_place(fault, segment)}: {thread} {access} there, and thread "
            f"{rival.thread} of block {rival.block} {'writes' if rival.is_store else 'reads'} "
            "there, with no synchronisation between them"
        )
    how = "out of bounds" if fault.kind == "out of bounds" else "misaligned"
    room = f", which has {fault.room:,} bytes" if fault.room is not None else ""
    return f"{access} {how}, in {thread}: at {_place(fault, segment)}{room}"


def _place(fault: Fault, segment: Segment | None) -> str:
    """Return where an offset is, such as "offset 256 (element 64) of input 0"."""
    if fault.parameter is None:
        if fault.place == "global":
            return f"the address {fault.offset % 2**64:#x}, far from any of its tensors"
        return f"offset {fault.offset:,} of {fault.place} memory"
    name, tensor = _parameter(fault.parameter, segment)
    if tensor is None:
        return f"offset {fault.offset:,} of {name}"
    bits = dtypes.bits(tensor.dtype)
    element = f" (element {fault.offset * 8 // bits:,})" if bits else ""
    return f"offset {fault.offset:,}{element} of {tensor.label} ({name})"


def _parameter(index: int, segment: Segment | None) -> tuple[str, Tensor | None]:
    """Return the name that a kernel's parameter has in its CUDA, and its tensor."""
    head = ((segment and segment.cuda) or "").partition(") {")[0].rpartition("(")[2]
    names = re.findall(r" ([A-Za-z_]\w*)(?:, (?=\D)|$)", head)  # not those in Tensor<T, 2, 2>
    if segment and segment.members:
        return "one of its tensors", None
    if segment is None or index >= len(names):
        return f"its parameter {index}", None
    tensors = {tensor.name: tensor for tensor in (*segment.inputs, *segment.outputs)}
    if names[index] in tensors:
        return names[index], tensors[names[index]]
    is_buffer = re.fullmatch(r"T\d+", names[index])
    return f"{'its work buffer' if is_buffer else 'the tensor of'} {names[index]}", None
