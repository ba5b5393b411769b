"""Times fusionlab against a baseline: `NVFUSER_DUMP=segmented_fusion python script.py`.

Usage: bench.py [NAME...]. Each figure is a ratio within this run; see docs/benchmarks.md.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tabulate import tabulate

import fusionlab
from fusionlab import folders
from fusionlab.analysis import findings, footprint, times
from fusionlab.listener import Listener
from fusionlab.merging.module import Naming
from fusionlab.options import Request
from fusionlab.report import markdown
from fusionlab.results import saved
from fusionlab.results.codec import encode
from fusionlab.search.merge import merge
from fusionlab.sources import files
from fusionlab.targets import devices, pythons, recipes
from fusionlab.targets.install import Installer
from fusionlab.targets.target import open_targets
from fusionlab.transforms.script import to_script

HERE = Path(__file__).resolve().parent
SIZES = HERE / "cases" / "sizes.py"
BART = [HERE.parent / "cases" / "bart_attn.py", "--dtype", "half", "-k", "qkv_views"]
CASES = HERE.parent / "cases"
MERGES = HERE / "cases" / "merges.py"
TIMED = HERE.parent / "tests" / "data" / "cases" / "timed.py"
LARGEST = {
    "`softmax_bias`": [CASES / "bart_attn.py", "-k", "softmax_bias"],
    "RMS norm backward": [CASES / "rms_norm.py", "-k", "backward", "--param", "width=8192"],
    "the BERT layer": [CASES / "bert_layer.py"],
    "the loss's backward": [
        CASES / "gather_cross_entropy.py",
        "-k",
        "backward",
        "--param",
        "vocabulary=50257",
    ],
    "a sum of 1 GB": [SIZES, "-k", "log_sum"],
}
SAMPLED = {
    "`qkv_views`": BART,
    **{name: [*variant, "--dtype", "half"] for name, variant in LARGEST.items()},
    "1000 chained ops": [SIZES, "-k", "chained", "--param", "n=1000"],
    "100 chains": [SIZES, "-k", "independent", "--param", "n=100"],
    "24 tensors concatenated": [TIMED, "-k", "concatenated", "--param", "tensors=24"],
}
COMMAND = [sys.executable, "-m", "fusionlab"]
TRANSFORMERS = "transformers==5.27.1"
ROUNDS = 5
SEEDS = 100
RESULTS = Path("results.json")


@cache
def toolchain():
    """Return its Python, and the environment in which that has a virtual H100."""
    python = pythons.require(
        str(Installer(Listener()).install(recipes.find(recipes.DEFAULT), slim=True))
    )
    (h100,) = devices.find(["h100"])
    virtual = h100.loader_environment(python) | h100.fork_environment()
    return python.executable, os.environ | virtual


def seconds(command, env=None, allowed=(0,)):
    began = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode not in allowed:
        sys.exit(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - began


def forget_translations():
    """Remove the translated kernels from the cache. The executor's runtime is no kernel."""
    for file in (folders.cache() / "kernels").glob("*.so"):
        if b"executor_run\0" not in file.read_bytes():
            file.unlink()


def checked_run(*arguments, allowed=(0,)):
    forget_translations()
    options = ["--gpu", "h100", "--timeout", "3000", "--json", RESULTS]
    return seconds([*COMMAND, "run", *arguments, *options], allowed=allowed)


def run(*arguments, allowed=(0,)):
    return checked_run(*arguments, "--no-values", allowed=allowed)


def baseline():
    """Time the scripts of the last run, each in a process of its own."""
    python, environment = toolchain()
    dumping = environment | {"NVFUSER_DUMP": "segmented_fusion"}
    return sum(seconds([python, "-c", r.script], dumping) for r in saved.load(RESULTS).results)


def medians(*commands, rounds=ROUNDS):
    """Return the median time of each command. They take turns, to share any slow spell."""
    taken = [[command() for command in commands] for _ in range(rounds)]
    return map(statistics.median, zip(*taken, strict=True))


def row(what, ours, theirs, target, unit="s"):
    verdict = ""
    if target is not None:
        verdict = "met" if ours / theirs <= target else "MISSED"
    figures = [f"{each:.2f} {unit}" if unit else each for each in (ours, theirs)]
    return [what, *figures, f"{ours / theirs:.2f}", "" if target is None else target, verdict]


def sweep(count):
    return [
        SIZES,
        "-k",
        "softmax",
        "--param",
        f"n={','.join(str(256 + 8 * i) for i in range(count))}",
    ]


def one():
    light = {"--help": [], "report": [RESULTS], "diff": [RESULTS, RESULTS]}
    others = [lambda c=(name, *rest): seconds([*COMMAND, *c]) for name, rest in light.items()]
    ours, theirs, *rest = medians(lambda: run(*BART), baseline, *others)
    yield row("one variant / baseline", ours, theirs, 1.3)
    for name, taken in zip(light, rest, strict=True):
        yield row(f"`{name}` / baseline", taken, theirs, 0.1)


def thirty():
    ours, unchecked, theirs = checked_run(*sweep(30)), run(*sweep(30)), baseline()
    yield row("30 variants, checked / baseline", ours, theirs, 0.25)
    yield row("30 variants / baseline", unchecked, theirs, 0.2)


def calls():
    script = HERE / "cases" / "many_calls.py"
    python, environment = toolchain()
    ours, plain = run(script), seconds([python, script], environment)
    yield row("20,000 calls at 300 shapes / the plain script", ours, plain, 6)


def log():
    run(*BART)
    script = saved.load(RESULTS).results[0].script
    line = "2026-01-05T10:00:00.000Z step {}: loss = 0.25, lr = 3e-4, tokens = 4096\n"
    Path("short.txt").write_text(f"```\n{script}```\n")
    Path("long.txt").write_text("".join(map(line.format, range(250_000))) + f"```\n{script}```\n")
    long, short = medians(lambda: run("long.txt"), lambda: run("short.txt"), rounds=3)
    yield row("a script after 19 MB of log / without it", long, short, 2)


def own_step(*arguments, program=None):
    python, environment = toolchain()
    command = [python, "-W", "ignore", HERE / "own_share.py", *arguments]
    environment = environment | {"PYTHONPATH": str(HERE.parent)}
    options = {"input": json.dumps(program), "env": environment, "text": True}
    return json.loads(subprocess.check_output(command, **options))


def own_seconds(case, n):
    """Time recording and parsing in the toolchain, then analysis and rendering of the last run."""
    recorded = own_step("record", case, str(n))
    total = recorded["seconds"] + own_step("read", program=recorded["program"])["seconds"]
    (result,) = saved.load(RESULTS).results
    began = time.perf_counter()
    findings.find(times.with_estimates(result))
    result = replace(result, script=to_script(result.program))
    saved.to_json(saved.Run((result,)))
    markdown.render(saved.Run((result,), fusionlab.__version__), "report")
    return total + time.perf_counter() - began


def large():
    for case, n, what in (("chained", 1000, "chained ops"), ("independent", 100, "chains")):
        run_with = partial(run, SIZES, "-k", case, "--param")
        run_with(f"n={n // 10}")
        own_of_tenth = own_seconds(case, n // 10)
        whole, theirs = medians(partial(run_with, f"n={n}"), baseline, rounds=3)
        own = own_seconds(case, n)
        yield row(f"{n} {what}: own share / run", own, whole, 0.15)
        yield row(f"{n} {what}: own share / that of {n // 10}", own, own_of_tenth, 15)
        yield row(f"{n} {what}: run / baseline", whole, theirs, 1.3)


def sampling():
    for name, variant in SAMPLED.items():
        whole = run(*variant)
        (result,) = saved.load(RESULTS).results
        ours = own_step("sample", program=encode(result.program))["seconds"]
        yield row(f"{name}: counting and the host's time / run", ours, whole, 0.15)


def memory_mb(pid):
    """Return the memory of a process, and that with its descendants. Shared pages are divided."""
    own = below = 0
    with contextlib.suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1e3
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            below += sum(memory_mb(child)[1] for child in children.read_text().split())
    return own, own + below


def peak_mb(*arguments):
    """Return the peak memory of a run's own process, and of all its processes."""
    command = [*COMMAND, "run", *arguments, "--gpu", "h100", "--json", RESULTS]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as running:
        samples = []
        while running.poll() is None:
            samples.append(memory_mb(running.pid))
            time.sleep(0.1)
    if running.returncode:
        sys.exit(f"{command} failed")
    return [max(column) for column in zip(*samples, strict=True)]


def memory():
    (own_few, all_few), (own_many, all_many) = (
        peak_mb(*sweep(count), "--no-values") for count in (50, 500)
    )
    yield row("peak memory, 500 variants / 50", all_many, all_few, 1.2, "MB")
    yield row("the same, of the command's process alone", own_many, own_few, None, "MB")


@contextlib.contextmanager
def watching(file, *options):
    """Give the process of a watch, and a function that saves a text and times the answer."""
    command = [*COMMAND, "run", file, *options, "--gpu", "h100", "--watch", "--json", RESULTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:

        def answer():
            if not any("Watching for a save" in line for line in watch.stdout):
                sys.exit(f"{command} ended")

        def save(text):
            began = time.perf_counter()
            file.write_text(text)
            answer()
            return time.perf_counter() - began

        try:
            answer()
            yield watch, save
        finally:
            watch.send_signal(signal.SIGTERM)


def watch():
    file, original = Path("bart_attn.py"), BART[0].read_text()
    file.write_text(original)
    query = "fd.ops.reshape(query, split)"
    # Each edit scales the query by another number, and moves the lines of the softmax.
    edits = (
        original.replace(query, f"fd.ops.cast(fd.ops.mul({query}, {n}.5), dtype)" + "\n" * n)
        for n in range(1, 300)
    )
    with watching(file, "--dtype", "half") as (_, save):
        fresh_run = partial(checked_run, file, "--dtype", "half")
        ours, fresh = medians(lambda: save(next(edits)), fresh_run)
        require_equal()
        yield row("an edit under `--watch`, checked / a fresh run, checked", ours, fresh, 0.35)
    with watching(file, "--dtype", "half", "--no-values") as (process, save):
        ours, fresh = medians(lambda: save(next(edits)), lambda: run(file, "--dtype", "half"))
        yield row("an edit of the Bart views under `--watch` / a fresh run", ours, fresh, 0.3)
        memory = []
        for _ in range(200):
            save(next(edits))
            memory.append(memory_mb(process.pid))
        if not all(each.passed for each in saved.load(RESULTS).results):
            sys.exit("the edited cases fail")
    (own_early, all_early), (own_late, all_late) = memory[19], memory[-1]
    yield row("memory after 200 saves / after 20", all_late, all_early, 1.05, "MB")
    yield row("the same, of the command's process alone", own_late, own_early, None, "MB")


def searches():
    def search(*arguments):
        return seconds([*COMMAND, *arguments, "--gpu", "h100", "--output", "found.py"])

    ours, plain = medians(lambda: search("fix", *BART), lambda: run(*BART), rounds=3)
    yield row("`fix` of the Bart views / their run", ours, plain, 5)
    buried = HERE / "cases" / "buried_fault.py"
    ours, plain = (
        search("reduce", buried, "--keep", "error", "--no-values"),
        run(buried, allowed=(1,)),
    )
    left = Path("found.py").read_text().count("fd.ops.")
    yield row(f"`reduce` of 200 ops to {left} / their run", ours, plain, 30)


def merged(file, keyword, **options):
    request = Request.of([file], keyword=keyword, gpu="h100", timeout=3000, **options)
    return merge(files.find(request.paths), request, Listener(), Naming("merged", "merged.cuh"))[0]


def merges():
    def command():
        forget_translations()
        return seconds([*COMMAND, "merge", *BART, "--gpu", "h100", "--output", "merged.py"])

    ours, plain = medians(command, partial(checked_run, *BART))
    yield row("`merge` of the Bart views / their run, checked", ours, plain, 3)
    theirs, ours = merged(BART[0], "qkv_views", dtype="half").host_us
    yield row("their module's host time / `execute`'s", ours, theirs, 0.7, "µs")


def adamw():
    step = merged(MERGES, "adamw")
    if not step.after:
        sys.exit(f"AdamW was not merged: {step.refusal or step.before.error}")
    theirs, ours = step.host_us
    yield row("200 AdamW updates: their module's kernels / one", step.after.kernels, 1, 1, "")
    yield row("their module's host time / `execute`'s", ours, theirs, 0.4, "µs")


def branches():
    """`merge` compares each module with nvFuser and the reference, and refuses a wrong one."""
    tried = [merged(MERGES, "branches", params={"seed": seed}) for seed in range(SEEDS)]
    several = [seed for seed, each in enumerate(tried) if not each.after or each.after.kernels > 1]
    for seed in several:
        each = tried[seed]
        why = each.refusal or each.before.error or " ".join(each.declined)
        print(f"seed {seed}: {why}", file=sys.stderr)
    refused = sum(bool(each.refusal or each.before.error) for each in tried)
    yield row("random fusions that stay several kernels / all", len(several), SEEDS, 0.1, "")
    yield row("those whose module is wrong or refused / all", refused, SEEDS, 0, "")


def llamas():
    python, environment = toolchain()
    request = Request.of([], packages=TRANSFORMERS, gpu="h100")
    with open_targets(request, Listener()) as (target,):
        path = os.pathsep.join([str(HERE.parent), target.python_path, target.thunder_folder()])
    for layers in (1, 12):
        options = "--with", TRANSFORMERS, "-k", "llama", "--param", f"layers={layers}"
        plain = [python, HERE / "plain_thunderfx.py", str(layers)]
        ours, theirs = medians(
            partial(run, CASES / "models" / "hugging_face.py", *options),
            partial(seconds, plain, environment | {"PYTHONPATH": path}),
            rounds=3 if layers == 1 else 1,
        )
        yield row(f"Llama of {layers} / a plain call under `thunderfx`", ours, theirs, 2)


def require_equal():
    if any(result.check.outcome != "equal" for result in saved.load(RESULTS).results):
        sys.exit("a variant's values were not checked")


def values():
    readme, softmax = BART[:-2], [*BART[:-1], "softmax_bias"]
    plain, ours = medians(partial(run, *readme), partial(checked_run, *readme))
    require_equal()
    yield row("the README's command / with `--no-values`", ours, plain, 2)
    plain, ours = medians(
        partial(run, *softmax), partial(checked_run, *softmax, "--values"), rounds=3
    )
    require_equal()
    yield row("`softmax_bias` with `--values` / with `--no-values`", ours, plain, 3)
    program = encode(saved.load(RESULTS).results[0].program)
    taken = own_step("races", program=program)
    yield row("its kernel on the executor / without looking for races", *taken, None)
    for name, (file, *options) in LARGEST.items():
        _, peak = peak_mb(file, "--dtype", "half", "--values", *options)
        require_equal()
        program = saved.load(RESULTS).results[0].program
        allowed = 5 * (program.input_bytes + footprint.output_bytes(program)) / 1e6 + 1000
        yield row(f"{name}: peak memory / (5 × its tensors + 1 GB)", peak, allowed, 1, "MB")


BENCHMARKS = {
    each.__name__: each
    for each in (
        *(one, thirty, calls, log, large, sampling, memory, watch, searches, values),
        *(merges, adamw, branches, llamas),
    )
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"unknown benchmark {unknown.pop()}; choose from {', '.join(BENCHMARKS)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        checked_run(*BART)  # installs, builds and warms the caches
        rows = [each for name in sys.argv[1:] or BENCHMARKS for each in BENCHMARKS[name]()]
    print(tabulate(rows, ["Ratio", "Of", "To", "Is", "At most", ""], "pipe", disable_numparse=True))
    sys.exit(any(each[-1] == "MISSED" for each in rows))
