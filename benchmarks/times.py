"""Fits the time model's constants to measured times, and scores it on times left out of the fit.

Usage: times.py FOLDER [--without-nvfuser]. docs/timing.md says what the folder holds.
"""

import argparse
import math
import statistics
from collections import defaultdict
from dataclasses import fields, replace
from pathlib import Path

import measurements as kinds
import reported_times
from tabulate import tabulate

from fusionlab.analysis.times.architectures import ARCHITECTURES
from fusionlab.errors import UsageError

# The constants that each kind of measurement decides, in the order in which they are fitted.
# The large tables are fitted on one half of their shapes, and scored on the other.
ON_HALF = {
    kinds.ELEMENTWISE: ("memory_share", "launch_us"),
    kinds.NORMS: (),
    kinds.NARROW: ("product_us", "product_memory_share", "tensor_core_share"),
    kinds.FLOAT: ("float_share",),
    kinds.BEST_ATTENTION: ("attention_us", "attention_share"),
}
# Of these there are few, so all are fitted. Each fold is scored with a fit on the other folds.
BY_FOLDS = {
    kinds.TRACED: ("product_cold_us",),
    kinds.GENERATED: ("memory_share", "launch_us"),
    kinds.PRODUCTS: ("product_cold_us",),
}
FOLDS = 10
WORTH_A_CHANGE = 0.99  # of the error. Where its minimum is flat, the shipped constants stay
SPREADS = {kinds.NARROW: "tensor_core_spread", kinds.FLOAT: "float_spread"}
# Such a constant is fitted only if some row has this bound.
SHOWN_BY = {"launch_us": "launch", "memory_share": "memory", "product_cold_us": "launch"}
START = {"us": 3.0, "share": 0.7}  # by the last word of a constant's name
HELD_WHEN_FITTING = {kinds.NARROW: 0.95, kinds.FLOAT: 0.9}
HEADERS = ["Kernels", "GPU", "Method", "Shapes", "Median error", "90th percentile", "In the range"]


def log_errors(measured, architecture):
    return [abs(math.log(row.estimate(architecture).us / row.us)) for row in measured]


def fit(architecture, names, measured):
    """Return the architecture with the least mean error, by ever smaller steps of each constant."""

    def error(tried):
        is_physical = all(getattr(tried, n) <= 1 for n in names if n.endswith("_share"))
        return sum(log_errors(measured, tried)) if is_physical else math.inf

    best, step = replace(architecture, **{n: START[n.rpartition("_")[2]] for n in names}), 1.3
    while step > 1.002:
        others = [
            replace(best, **{name: getattr(best, name) * factor})
            for name in names
            for factor in (step, 1 / step)
        ]
        if (found := min([best, *others], key=error)) == best:
            step **= 0.5
        best = found
    return replace(best, **{name: float(f"{getattr(best, name):.2g}") for name in names})


def fitted(architecture, kind, measured):
    """Fit each constant that these measurements of one kind tell of."""
    if not (measured := [row for row in measured if not row.may_be_in_l2]):
        return architecture
    bounds = {None, *(row.estimate(architecture).bound for row in measured)}
    names = [name for name in (ON_HALF | BY_FOLDS)[kind] if SHOWN_BY.get(name) in bounds]
    found = fit(architecture, names, measured)
    before, after = (sum(log_errors(measured, each)) for each in (architecture, found))
    if kind in BY_FOLDS or after < WORTH_A_CHANGE * before:  # a fold must not keep what saw it
        architecture = found
    if kind in SPREADS:
        errors = sorted(log_errors(measured, architecture))
        spread = math.exp(errors[int(HELD_WHEN_FITTING[kind] * len(errors))])
        architecture = replace(architecture, **{SPREADS[kind]: round(spread, 2)})
    return architecture


def fit_and_estimate(shipped, measured):
    """Return the fitted architecture, and each scored row with its method and its estimate."""
    by_kind, found, scored = defaultdict(list), shipped, []
    for row in measured:
        by_kind[row.kind].append(row)
    for kind in ON_HALF:
        rows = by_kind.pop(kind, [])
        found = fitted(found, kind, [row for row in rows if not row.key & 0x100])
        scored += [(row, "other half", row.estimate(found)) for row in rows if row.key & 0x100]
    for kind in BY_FOLDS:
        rows = by_kind.pop(kind, [])
        for fold in {row.key % FOLDS for row in rows}:
            without = fitted(found, kind, [row for row in rows if row.key % FOLDS != fold])
            left_out = (row for row in rows if row.key % FOLDS == fold)
            scored += [(row, f"{FOLDS} folds", row.estimate(without)) for row in left_out]
        found = fitted(found, kind, rows)
    others = (row for rows in by_kind.values() for row in rows)
    return found, [*scored, *((row, "as shipped", row.estimate(shipped)) for row in others)]


def score(pairs):
    """Return the count, two quantiles of the error, and the share that the ranges hold."""
    errors = sorted(abs(time.us / us - 1) for time, us in pairs)
    held = statistics.mean(time.low_us <= us <= time.high_us for time, us in pairs)
    figures = statistics.median(errors), errors[int(0.9 * len(errors))], held
    return [len(pairs), *(f"{each:.0%}" for each in figures)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--without-nvfuser", action="store_true", help="need no toolchain")
    arguments = parser.parse_args()
    by_architecture, pairs = defaultdict(list), defaultdict(list)
    try:
        for row in kinds.rows(arguments.folder):
            by_architecture[row.capability].append(row)
    except UsageError as error:
        parser.error(str(error))
    if not by_architecture:
        parser.error(f"{arguments.folder} has no table of times, and no run with measured launches")
    for capability, measured in sorted(by_architecture.items()):
        shipped = ARCHITECTURES[capability]
        found, scored = fit_and_estimate(shipped, measured)
        for name in (each.name for each in fields(found)):
            if (new := getattr(found, name)) != (old := getattr(shipped, name)):
                print(f"{capability}: {name} is fitted as {new}, but shipped as {old}")
        for row, method, estimate in scored:
            pairs[row.kind, row.gpu.name, method].append((estimate, row.us))
    print(tabulate([[*key, *score(pairs[key])] for key in sorted(pairs)], HEADERS, "pipe"))
    if (arguments.folder / "nvfuser.csv").exists() and not arguments.without_nvfuser:
        print(f"\n{reported_times.table(arguments.folder)}")


if __name__ == "__main__":
    main()
