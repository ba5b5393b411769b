"""A script, and finding it again in a file."""

from fusionlab.sources import files

SCRIPT = """\
import torch
from nvfuser import FusionDefinition

def fusion(fd):
    T0 = fd.define_tensor([-1], True)

    fd.add_output(fd.ops.exp(T0))

inputs = [
torch.randn(4, device="cuda"),
]
with FusionDefinition() as fd:
    fusion(fd)
fd.execute(inputs)
"""


def scripts(tmp_path, content, name="issue.md"):
    """Each script as {line number: line}."""
    file = tmp_path / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [numbered(source.text) for source in files.find([file])]


def numbered(text, first=1):
    return {n: line.rstrip() for n, line in enumerate(text.split("\n"), first) if line.strip()}


def prefixed(prefix):
    return "".join(
        f"{prefix.format(n=n)}{line}".rstrip() + "\n" for n, line in enumerate(SCRIPT.splitlines())
    )
