"""One segment as a fusion of its own, and what nvFuser makes of that."""

from collections.abc import Iterator
from dataclasses import replace

from fusionlab.model.program import Output
from fusionlab.model.result import Result, Segment, Tensor
from fusionlab.model.words import size, tally
from fusionlab.runner.evaluate import observe_changed
from fusionlab.runner.targets import Target
from fusionlab.transforms.extract import is_symbolic, of_segments


def isolate(whole: Result, index: int, target: Target) -> tuple[Result, list[str]]:
    """The segment alone, and how it differs there. Its sizes are fixed only if that helps."""
    assert whole.program
    segment, tried = _with_strides(whole, index, target), []
    for symbolic in dict.fromkeys([is_symbolic(whole.program), False]):
        alone = observe_changed(of_segments(whole.program, [segment], symbolic), whole, target)
        tried.append((alone, list(_differences(segment, alone))))
        if not tried[-1][1]:
            break
    return min(tried, key=lambda each: (bool(each[0].error), len(each[1])))


def _with_strides(whole: Result, index: int, target: Target) -> Segment:
    """Only generated kernels tell their arguments' strides. For others, their makers are run."""

    def known(tensor: Tensor) -> Tensor:
        makers = (
            i for i in segment.needs for t in whole.segments[i].outputs if t.name == tensor.name
        )
        maker = next(makers, None)
        if tensor.strides is not None or tensor.value is None or maker is None:
            return tensor
        assert whole.program
        program = replace(whole.program, outputs=(Output(tensor.value),))
        only = replace(_with_strides(whole, maker, target), outputs=(tensor,))
        made = observe_changed(of_segments(program, [only]), whole, target).outputs
        return replace(tensor, strides=made[0].strides) if made else tensor

    segment = whole.segments[index]
    return replace(segment, inputs=tuple(map(known, segment.inputs)))


def _differences(segment: Segment, alone: Result) -> Iterator[str]:
    if alone.error:
        yield f"it fails: {alone.error.splitlines()[0]}"
        return
    there, here = _figures([segment]), _figures(list(alone.segments))
    yield from (
        f"{name}: {there[name]} → {here[name]}" for name in there if there[name] != here[name]
    )


def _figures(segments: list[Segment]) -> dict[str, str]:
    launches = [launch for segment in segments for launch in segment.launches]
    generated = [launch for launch in launches if launch.origin == "generated"]
    figures = {
        "schedulers": tally(segment.scheduler for segment in segments),
        "launches": [str(len(launches))],
        "grid": ["×".join(map(str, each.grid or ())) for each in generated],
        "block": ["×".join(map(str, each.block or ())) for each in generated],
        "vector width": [str(each.vector_width or "missing") for each in generated],
        "moved": [size(sum(segment.bytes for segment in segments))],
    }
    return {name: ", ".join(values) or "none" for name, values in figures.items()}
