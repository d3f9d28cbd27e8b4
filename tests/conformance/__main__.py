"""python -m tests.conformance check|record: see docs/conformance.md."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

from tests.conformance import forms, kernels, recording, runner, values
from zluda_trace.translate.devices import BACKENDS, DeviceChoice, open_device

KEPT, KEPT_APPROXIMATE = 128, 512


def check(options):
    device = open_device(DeviceChoice(options.backend, translate=options.translate, exact=not options.fast))
    print(f"{device.info.name} ({device.info.arch})")
    total = Counter()
    for family in options.families:
        chosen = [form for form in forms.family(family) if fnmatchcase(form.name, options.forms)]
        _, entries = recording.load(options.folder / f"{family}.xz")
        counts = Counter()
        for judgement in runner.check(device, chosen, entries, options.cases):
            counts[judgement.verdict] += 1
            if judgement.verdict != "match":
                print(judgement, flush=True)
        print(f"{family}: {dict(counts)}", flush=True)
        total += counts
    print(f"all: {dict(total)}")
    return 0 if set(total) == {"match"} else 1


def record(options):
    device = open_device(DeviceChoice("cuda"))
    status = 0
    for family in options.families:
        entries = {}
        for form, results in runner.execute(kernels.Bench(device), forms.family(family)):
            if isinstance(results, Exception):
                print(f"{form.name}: {results}")
                status = 1
            else:
                keep = options.keep or (KEPT_APPROXIMATE if form.bound else KEPT)
                entries[form.name] = recording.entry(form, results, keep)
        recording.save(options.folder / f"{family}.xz", device.info.name, entries)
        print(f"{family}: {len(entries)} forms recorded on {device.info.name}")
    return status


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance")
    commands = parser.add_subparsers(required=True)
    checker = commands.add_parser("check", help="hold a device to the recording")
    checker.add_argument("--backend", choices=BACKENDS, default="cpu")
    checker.add_argument("--translate", action="store_true", help="on cuda, go through our compiler")
    checker.add_argument("--fast", action="store_true", help="check the code that `run` uses on a GPU")
    checker.add_argument("--forms", default="*", metavar="GLOB")
    counts = range(kernels.BLOCK, values.CASES + 1, kernels.BLOCK)
    checker.add_argument("--cases", type=int, choices=counts, default=values.CASES, metavar="MULTIPLE_OF_64")
    recorder = commands.add_parser(
        "record", help="run the PTX as it is on an NVIDIA GPU, and keep the results"
    )
    recorder.add_argument("--keep", type=int, metavar="CASES", help="how many results of each form to store")
    for command, action in ((checker, check), (recorder, record)):
        command.add_argument(
            "families", nargs="*", metavar="FAMILY", help=", ".join((*forms.FAMILIES, forms.SWEEPS))
        )
        command.add_argument("--folder", type=Path, default=recording.FOLDER, help="where the recording is")
        command.set_defaults(action=action)
    options = parser.parse_args()
    if unknown := set(options.families) - {*forms.FAMILIES, forms.SWEEPS}:
        parser.error(f"no such family: {', '.join(sorted(unknown))}")
    options.families = options.families or forms.FAMILIES
    return options.action(options)


if __name__ == "__main__":
    sys.exit(main())
