"""The commands' arguments and help. Each imports what it needs when it runs, to start quickly."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from fusionlab.errors import UsageError
from fusionlab.options import OPTIONS, Request, split_commas
from fusionlab.version import __version__

_SCRIPT_ARGUMENT = "--script-argument"  # typer gets each word after `--` as this option
_EXPERIMENTS = ("toggle", "settings", "segment")  # the options that only `run` takes

Command = Callable[..., None]
Paths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...",
        help="Case files, scripts, notebooks, text or folders; - is standard input.",
        show_default=False,
    ),
]
OnePath = Annotated[
    Path,
    Argument(metavar="PATH", help="A case file, script, notebook or text.", show_default=False),
]

Output = Annotated[Path, Option(metavar="FILE", help="The script to write.", show_default=False)]

Budget = Annotated[float, Option(metavar="S", min=0, help="Stop searching after S seconds.")]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"fusionlab {__version__}")
        raise typer.Exit


@app.callback()
def fusionlab(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """See how nvFuser cuts a fusion into kernels, why, and at what cost. No GPU is needed."""


class _WithScriptArguments(TyperCommand):
    """Takes the words after `--` as a script's own arguments, and not as more paths."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        words = [f"{_SCRIPT_ARGUMENT}={word}" for word in args[end + 1 :]]
        return super().parse_args(ctx, [*args[:end], *words])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- SCRIPT'S ARGUMENTS]"]


def _with_options_except(*left_out: str) -> Callable[[Command], Command]:
    """Show typer the options of a `Request` in place of a command's `**options`."""

    def declare(command: Command) -> Command:
        first, *own, _ = inspect.signature(command).parameters.values()
        shared = []
        for name in (name for name in OPTIONS if name not in left_out):
            option = OPTIONS[name]
            shown = Option(option.flag, metavar=option.metavar, help=option.help)
            if option.flag == "--":
                shown = Option(_SCRIPT_ARGUMENT, hidden=True)
            kind, default = Annotated[option.kind | None, shown], option.default or None
            shared.append(first.replace(name=name, annotation=kind, default=default))
        named = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared, *own)]
        vars(command)["__signature__"] = inspect.Signature([first, *named])
        return command

    return declare


@app.command(cls=_WithScriptArguments)
@_with_options_except()
def run(
    paths: Paths,
    watch: Annotated[
        bool, Option("--watch", help="Run again on each save, and show what changed.")
    ] = False,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the report and its JSON.")
    ] = Path("reports"),
    json: Annotated[
        str | None,
        Option(metavar="FILE|-", help="Write the JSON here too; - is standard output."),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(metavar="FINDING", help="Exit with 1 if a variant has this finding."),
    ] = None,
    **options: Any,
) -> None:
    """Run fusions on nvFuser and write a report."""
    from fusionlab.cli import run as command

    request = Request.of(paths, **options)
    if watch and fail_on:
        raise UsageError("--fail-on sets the exit status, and --watch does not end: give only one")
    if watch:
        from fusionlab.cli.watch import run_on_each_save

        run_on_each_save(request, out, json)
    raise typer.Exit(command.run(request, out, json, fail_on or []))


@app.command(cls=_WithScriptArguments)
@_with_options_except(*_EXPERIMENTS)
def merge(
    path: OnePath,
    output: Annotated[
        Path, Option(metavar="FILE", help="The module to write.", show_default=False)
    ],
    **options: Any,
) -> None:
    """Write a module that runs independent kernels in one launch."""
    from fusionlab.cli import searching

    raise typer.Exit(searching.merge(Request.of([path], **options), output))


@app.command(cls=_WithScriptArguments)
@_with_options_except("against", *_EXPERIMENTS)
def fix(
    path: OnePath,
    output: Output,
    kind: Annotated[
        str, Option("--for", metavar="FINDING|any", help="The kind of finding to repair.")
    ] = "horizontal-miss",
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="CHANGE",
            help="Permit rewrites that affect the caller: static-sizes (fixed input shapes), "
            "narrowing (narrower dtypes), flat-inputs (inputs in flat buffers) or host-time "
            "(more host time, which CUDA graphs hide). Repeated or comma-separated.",
        ),
    ] = None,
    tries: Annotated[int, Option(metavar="N", min=1, help="Try at most N rewrites.")] = 40,
    budget: Budget = 120,
    **options: Any,
) -> None:
    """Rewrite a fusion to remove a horizontal miss or other finding.

    A horizontal miss is a group of independent kernels that could be one kernel. Each rewrite is
    checked at full size, so --values and --no-values have no effect.
    """
    from fusionlab.cli import searching
    from fusionlab.search import rewriting
    from fusionlab.search.fix import Limits

    wanted = rewriting.parse_goal(kind, split_commas(allow or ()))
    raise typer.Exit(
        searching.fix(Request.of([path], **options), output, wanted, Limits(tries, budget))
    )


@app.command(cls=_WithScriptArguments)
@_with_options_except("against", *_EXPERIMENTS)
def reduce(
    path: OnePath,
    keep: Annotated[
        str,
        Option(
            metavar="error|FINDING|segments=N",
            help="What the smaller fusion must still have. error includes wrong values.",
            show_default=False,
        ),
    ],
    output: Output,
    budget: Budget = 300,
    **options: Any,
) -> None:
    """Shrink a fusion, keeping an error, finding or segment count."""
    from fusionlab.cli import searching

    raise typer.Exit(searching.reduce(Request.of([path], **options), keep, output, budget))


@app.command(cls=_WithScriptArguments)
@_with_options_except("python", "against", *_EXPERIMENTS)
def bisect(
    path: OnePath,
    keep: Annotated[
        str,
        Option(
            metavar="error|FINDING|segments=N",
            help="What to look for in each build. error includes wrong values.",
            show_default=False,
        ),
    ],
    first: Annotated[
        str,
        Option(
            "--from", metavar="DATE", help="The first build date, YYYY-MM-DD.", show_default=False
        ),
    ],
    last: Annotated[
        str, Option("--to", metavar="DATE", help="The last build date.", show_default=False)
    ],
    **options: Any,
) -> None:
    """Find the build of nvFuser that changed a result.

    It finds the two neighbouring builds between which an error, a finding or a segment count
    appears or disappears.
    """
    from fusionlab.cli import searching

    raise typer.Exit(searching.bisect(Request.of([path], **options), keep, first, last))


@app.command(cls=_WithScriptArguments)
@_with_options_except("values", "against", *_EXPERIMENTS)
def extract(
    path: OnePath,
    segment: Annotated[
        int,
        Option(metavar="N", min=0, help="The segment's number in the report.", show_default=False),
    ],
    output: Output,
    **options: Any,
) -> None:
    """Write one segment of a fusion as a stand-alone script."""
    from fusionlab.cli import searching

    raise typer.Exit(searching.extract(Request.of([path], **options), segment, output))


@app.command()
def report(
    results: Annotated[
        list[Path],
        Argument(metavar="RESULTS.json...", help="JSON files from `run`, or folders of them."),
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the report; by default the JSON's.")
    ] = None,
    name: Annotated[str | None, Option(help="The report's name; by default the JSON's.")] = None,
) -> None:
    """Render one report from the JSON of one or more runs."""
    from fusionlab.cli import saved

    saved.report(results, out or results[0].parent, name)


@app.command()
def diff(
    before: Annotated[Path, Argument(metavar="BEFORE.json", show_default=False)],
    after: Annotated[Path, Argument(metavar="AFTER.json", show_default=False)],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the markdown here, not to standard output.")
    ] = None,
    fail_on_regression: Annotated[
        bool, Option("--fail-on-regression", help="Exit with 1 if a variant regressed.")
    ] = False,
) -> None:
    """Compare the JSON of two runs, and print markdown."""
    from fusionlab.cli import saved

    raise typer.Exit(saved.diff(before, after, output, fail_on_regression))


@app.command()
def gpus() -> None:
    """List the virtual GPUs."""
    from fusionlab.cli import machine

    machine.gpus()


@app.command()
def toolchains(
    action: Annotated[str, Argument(metavar="[list|install|remove]", show_default=False)] = "list",
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", show_default=False)] = None,
    slim: Annotated[
        bool, Option("--slim", help="Install only what a virtual GPU needs, as `run` does.")
    ] = False,
) -> None:
    """List, install or remove pairs of nvFuser and torch builds."""
    from fusionlab.cli import machine

    machine.toolchains(action, names or [], slim)


@app.command()
def doctor(
    toolchain: Annotated[str | None, Option(metavar="NAME", help="The toolchain to check.")] = None,
    python: Annotated[str | None, Option(metavar="EXE", help=OPTIONS["python"].help)] = None,
) -> None:
    """Check that this machine can run nvFuser, and give remedies."""
    from fusionlab.cli import doctor as command

    raise typer.Exit(command.doctor(toolchain, python))
