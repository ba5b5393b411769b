"""Writing nvFuser's IR briefly."""

import re

from fusionlab.dumps.ir import parse_parts


def fusion(inputs, outputs, body):
    """Parse IR in which `T1[4, r8, 1 ex 3]` is a float tensor, whose second axis is reduced."""

    def tensor(match):
        axes = [axis.strip() for axis in match[2].split(",") if axis.strip()]
        printed = [f"{'r' if a[0] == 'r' else 'i'}S0{{{a.removeprefix('r')}}}" for a in axes]
        return f"{match[1]}_g_float[{', '.join(printed)}]"

    parts = ["\n".join(inputs), "\n".join(outputs), "\n".join(body)]
    return parse_parts(*(re.sub(r"(T\d+)\[(.*?)\]", tensor, part) for part in parts))
