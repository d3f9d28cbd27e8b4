"""Run PyTorch's operator database under `zluda-trace run`, and compare it with PyTorch's CPU path.

    python -m tools.op_db PYTHON RESULTS.jsonl [--sample 50]

PYTHON has a PyTorch with PTX, and `expecttest`. Cases that RESULTS.jsonl holds are not run again, so the same
command goes on where it was stopped. It exits with 1 if a miss is anything but an error that names its cause.

Where CUDA itself differs from the CPU path, a card is the judge. On a machine that has one, `--native --card
FOLDER` stores its results for those inputs. With `--card FOLDER` alone, ours must equal them.
"""

import argparse
import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tools.op_db import results
from tools.op_db.results import MODES, OUTCOMES, STARTED, Result

FAULTS = ("error", "crashed", "wrong")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.op_db", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("results", metavar="RESULTS.jsonl", type=Path)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="backward is in f32")
    parser.add_argument("--operators", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--sample", type=int, metavar="N", help="only so many operators, picked at random")
    parser.add_argument("--inputs", type=int, default=4, metavar="N", help="sample inputs for each case")
    parser.add_argument("--seed", type=int, default=0, help="for both choices")
    parser.add_argument("--timeout", type=int, default=300, metavar="SECONDS", help="for each case")
    parser.add_argument("--card", metavar="FOLDER", help="holds an NVIDIA card's results")
    parser.add_argument("--native", action="store_true", help="run on an NVIDIA card, and fill that folder")
    parser.add_argument("--again", action="store_true", help="run the misses again")
    parser.add_argument("--report", action="store_true", help="run nothing")
    options = parser.parse_args()
    if options.native and not options.card:
        parser.error("--native needs --card")
    if options.card and not Path(options.card).is_dir():
        parser.error(f"{options.card} is not a folder")
    return options


def run(options: argparse.Namespace) -> None:
    """Starts PyTorch again whenever a case ends its process, or leaves its context unusable."""
    path = options.results
    path.touch()
    redone = (STARTED, "ran", "lacking", *FAULTS) if options.again else (STARTED,)
    done = {case for case, result in results.read(path).items() if result.outcome not in redone}
    ours = [sys.executable, "-m", "zluda_trace.tui.cli", "run", "--backend", options.backend, "--"]
    command = [*(() if options.native else ours), options.python, str(Path(__file__).with_name("cases.py"))]
    while True:
        lines = len(path.read_text().splitlines())
        request = vars(options) | {"results": str(path), "done": list(done)}
        status = subprocess.run(command, input=json.dumps(request), text=True).returncode
        if not status:
            return
        if not (new := results.read(path, lines)):
            sys.exit(f"{options.python} ended with status {status} before it ran a case")
        if (last := list(new.values())[-1]).outcome == STARTED:
            detail = "it ran out of time" if status == 128 + signal.SIGALRM else f"exit status {status}"
            results.append(path, last._replace(outcome="crashed", detail=detail))
        done |= new.keys()


def report(found: list[Result]) -> None:
    for result in found:
        if result.outcome in ("lacking", *FAULTS):
            print(f"{result.outcome:8} {result.operator} {result.mode}: {result.detail}")
    print(f"\n{'':10}" + "".join(f"{outcome:>9}" for outcome in OUTCOMES) + "  match or as-card")
    for mode in MODES:
        counts = Counter(result.outcome for result in found if result.mode == mode)
        if compared := sum(counts[outcome] for outcome in OUTCOMES if outcome != "absent"):
            cells = "".join(f"{counts[outcome]:9}" for outcome in OUTCOMES)
            print(f"{mode:10}{cells}  {(counts['match'] + counts['as-card']) / compared:.1%}")
    print("", *(f"{outcome}: {meaning}" for outcome, meaning in OUTCOMES.items()), sep="\n")


def main() -> int:
    options = parse_arguments()
    if not options.report:
        run(options)
    found = list(results.read(options.results).values())
    report(found)
    return any(result.outcome in FAULTS for result in found)


if __name__ == "__main__":
    sys.exit(main())
