"""Runs in PyTorch's Python, under `run`. It reads what to do from standard input, and appends the results."""

import json
import os
import random
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import results
import torch
from results import STARTED, Result
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "backward": torch.float32}
TOLERANCES = {torch.float32: 1e-3, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""Relative and absolute. PyTorch's own `test_compare_cpu` has the first, and the others are 4 epsilons."""
MOST_INPUTS = 64
"""Those that are run are picked from so many."""
OURS = "zluda-trace: "


class Different(Exception):
    pass


def is_comparable(op: Any) -> bool:
    """PyTorch marks the operators whose results differ between devices by design."""
    return not any(getattr(mark, "test_name", None) == "test_compare_cpu" for mark in op.decorators)


def on_cpu(value: Any, widen: bool) -> Any:
    narrow = (torch.float16, torch.bfloat16) if widen else ()
    if isinstance(value, torch.Tensor):
        copy = value.detach().cpu()
        return (copy.float() if copy.dtype in narrow else copy).requires_grad_(value.requires_grad)
    if isinstance(value, torch.dtype) and value in narrow:
        return torch.float32
    return "cpu" if isinstance(value, torch.device | str) and str(value).startswith("cuda") else value


def evaluate(op: Any, sample: Any, arguments: Any, backward: bool) -> list[Any]:
    """`output_process_fn_grad` takes away what is not unique, such as the signs of singular vectors."""
    first, rest, keywords = arguments
    outputs = tree_leaves(sample.output_process_fn_grad(op(first, *rest, **keywords)))
    if backward:
        inputs, outputs = (
            [each for each in values if getattr(each, "requires_grad", False)]
            for values in (tree_leaves(arguments), outputs)
        )
        generator = torch.Generator().manual_seed(0)
        outputs = [each.to_dense() for each in outputs]
        weights = [torch.randn(each.shape, generator=generator).to(each) for each in outputs]
        outputs = outputs and list(torch.autograd.grad(outputs, inputs, weights, allow_unused=True))
    return [each.detach().cpu().to_dense() if isinstance(each, torch.Tensor) else each for each in outputs]


def difference(found: list[Any], expected: list[Any], tolerance: float) -> str:
    if len(found) != len(expected):
        return f"{len(found)} outputs, not {len(expected)}"
    for ours, theirs in zip(found, expected, strict=True):
        if not isinstance(ours, torch.Tensor | int | float | complex):
            if ours != theirs:
                return f"{ours}, not {theirs}"
            continue
        ours = torch.as_tensor(ours)
        allowed = tolerance if ours.is_floating_point() or ours.is_complex() else 0
        try:
            theirs = torch.as_tensor(theirs).to(ours.dtype)
            torch.testing.assert_close(ours, theirs, rtol=allowed, atol=allowed, equal_nan=True)
        except AssertionError as error:
            return " ".join(str(error).split())
    return ""


def check(op: Any, sample: Any, mode: str) -> bool:
    """Whether there was a reference. In 16 bits, the CPU's result in f32 is one too: the CPU path lacks many
    such operators, and rounds at other places."""
    arguments, backward = (sample.input, sample.args, sample.kwargs), mode == "backward"
    references = []
    for widen in (False, True) if DTYPES[mode].itemsize == 2 else (False,):
        copied = tree_map(lambda value, widen=widen: on_cpu(value, widen), arguments)
        try:
            references.append(evaluate(op, sample, copied, backward))
        except (RuntimeError, TypeError, ValueError):
            continue
    found = evaluate(op, sample, arguments, backward)
    differences = [difference(found, expected, TOLERANCES[DTYPES[mode]]) for expected in references]
    if differences and all(differences):
        raise Different(f"{differences[-1]} [{sample.summary()}]")
    return bool(references)


def run_case(op: Any, mode: str, inputs: int, seed: int) -> str:
    dtype, backward = DTYPES[mode], mode == "backward"
    if dtype not in (op.supported_backward_dtypes if backward else op.supported_dtypes)("cuda"):
        return "absent"
    samples = list(islice(op.sample_inputs("cuda", dtype, requires_grad=backward), MOST_INPUTS))
    chosen = random.Random(seed).sample(samples, min(inputs, len(samples)))
    compared = sum(check(op, sample, mode) for sample in chosen)
    torch.cuda.synchronize()
    return "match" if compared else "absent"


@contextmanager
def our_messages() -> Iterator[list[str]]:
    """The list is filled at the end, with what `run` said on standard error meanwhile."""
    messages: list[str] = []
    saved = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield messages
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            messages += [each.strip() for each in file.read().split(OURS)[1:]]


def judge(op: Any, mode: str, request: dict[str, Any], causes: dict[str, str]) -> tuple[str, str]:
    """`run` names a lack only once, so `causes` keeps its message for each of PyTorch's errors."""
    with our_messages() as messages, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        try:
            return run_case(op, mode, request["inputs"], request["seed"]), ""
        except Different as different:
            return "wrong" if is_comparable(op) else "ran", str(different)
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}".partition("\n")[0]
    if not is_usable() or any("a bug of ours" in message for message in messages):
        return "error", " ".join([error, *messages])
    if messages:
        causes[error] = messages[-1]
    return ("lacking", causes[error]) if error in causes else ("error", error)


def is_usable() -> bool:
    """A kernel's fault sticks to its context."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def chosen_operators(request: dict[str, Any]) -> list[Any]:
    """A larger sample of the same seed begins with the smaller one."""
    operators = {op.full_name: op for op in op_db}
    names = request["operators"] or sorted(operators)
    if unknown := set(names) - set(operators):
        sys.exit(f"op_db has no {', '.join(sorted(unknown))}")
    random.Random(request["seed"]).shuffle(names)
    return [operators[name] for name in names[: request["sample"]]]


def main() -> None:
    request = json.load(sys.stdin)
    path, causes = Path(request["results"]), dict[str, str]()
    warnings.simplefilter("ignore")
    for op in chosen_operators(request):
        for mode in request["modes"]:
            if [op.full_name, mode] in request["done"]:
                continue
            results.append(path, Result(op.full_name, mode, STARTED))
            signal.alarm(request["timeout"])
            outcome, detail = judge(op, mode, request, causes)
            results.append(path, Result(op.full_name, mode, outcome, detail))
            print(f"{outcome:8} {op.full_name} {mode}", flush=True)
            if not is_usable():
                sys.exit(1)
    signal.alarm(0)


main()
