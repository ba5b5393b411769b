"""What a user asks to have run, checked as far as can be without a worker."""

from dataclasses import dataclass, field
from pathlib import Path

from fusionlab.model import limits
from fusionlab.model.result import Result
from fusionlab.runner.selection import Selection


@dataclass(frozen=True)
class Request:
    paths: tuple[Path, ...]
    selection: Selection = field(default_factory=Selection)
    gpus: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    python: str | None = None
    packages: tuple[str, ...] = ()
    timeout: float = limits.TIMEOUT

    def selecting(self, result: Result) -> tuple[str, ...]:
        """The arguments that pick this one variant of the request for another command."""
        file = result.file if Path(result.file).exists() else f"PATH/TO/{result.file}"  # private
        arguments = ["-" if result.file == "stdin" else file, "-k", result.label]
        for name in self.selection.params:
            if name in result.params:
                value = str(result.params[name])
                arguments += (
                    ["--dtype", value] if name == "dtype" else ["--param", f"{name}={value}"]
                )
        for position, sizes in self.selection.inputs.items():
            arguments += ["--input", f"{position}={'x'.join(map(str, sizes))}"]
        arguments += ["--gpu", result.gpu.name]
        arguments += ["--toolchain", result.toolchain.name] if self.toolchains else []
        arguments += ["--python", "PYTHON"] if self.python else []  # its path stays private
        return (*arguments, *(word for each in self.packages for word in ("--with", each)))
