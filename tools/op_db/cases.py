"""Runs in PyTorch's Python, under `run`. It reads what to do from standard input, and appends the results."""

import hashlib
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
UNINITIALISED = ("empty", "resize")
ALIKE = 100
"""Errors that begin with so many equal characters are the same."""
OURS = "zluda-trace: "


class Different(Exception):
    def __init__(self, message: str, from_card: bool) -> None:
        super().__init__(message)
        self.from_card = from_card
        """It differs from an NVIDIA card's result too."""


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
    torch.manual_seed(0)
    # In this mode PyTorch fills the memory that it otherwise leaves as it finds it.
    torch.use_deterministic_algorithms(any(word in op.name for word in UNINITIALISED))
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


def is_as_near(found: list[Any], card: list[Any], expected: list[Any]) -> bool:
    """Whether no output is further from the reference than the card's is."""
    return all(
        ours.shape == wanted.shape
        and torch.dist(ours.cdouble(), wanted) <= torch.dist(theirs.cdouble(), wanted)
        for ours, theirs, wanted in zip(found, card, expected, strict=True)
        if wanted is not None
    )


def file_name(op: Any, mode: str, arguments: Any) -> str:
    """Another version of PyTorch may draw other samples, so a card's result is filed under its inputs."""
    digest = hashlib.sha256()
    for value in tree_leaves(arguments):
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().to_dense().tolist()
        digest.update(b"" if callable(value) else repr(value).encode())
    return f"{op.full_name}.{mode}.{digest.hexdigest()[:16]}.pt"


def check(op: Any, sample: Any, mode: str, request: dict[str, Any]) -> str:
    """In 16 bits, the CPU's result in f32 is a reference too: the CPU path lacks many such operators, and
    rounds at other places."""
    arguments, backward = (sample.input, sample.args, sample.kwargs), mode == "backward"
    before, references = tree_map(lambda value: on_cpu(value, False), arguments), []
    for widen in (False, True) if DTYPES[mode].itemsize == 2 else (False,):
        copied = tree_map(lambda value, widen=widen: on_cpu(value, widen), arguments)
        try:
            references.append(evaluate(op, sample, copied, backward))
        except (RuntimeError, TypeError, ValueError):
            continue
    found, tolerance = evaluate(op, sample, arguments, backward), TOLERANCES[DTYPES[mode]]
    differences = [difference(found, expected, tolerance) for expected in references]
    if differences and not all(differences):
        return "match"
    card = request["card"] and Path(request["card"], file_name(op, mode, before))
    if request["native"]:
        torch.save([each.clone() if isinstance(each, torch.Tensor) else each for each in found], card)
    if card and card.exists():
        theirs = torch.load(card)
        if not (unlike := difference(found, theirs, tolerance)):
            return "as-card"
        if references and is_comparable(op) and is_as_near(found, theirs, references[-1]):
            return "nearer"
        raise Different(f"unlike the card: {unlike} [{sample.summary()}]", from_card=True)
    if differences:
        raise Different(f"{differences[-1]} [{sample.summary()}]", from_card=False)
    return "absent"


def run_case(op: Any, mode: str, request: dict[str, Any]) -> str:
    dtype, backward = DTYPES[mode], mode == "backward"
    if dtype not in (op.supported_backward_dtypes if backward else op.supported_dtypes)("cuda"):
        return "absent"
    torch.use_deterministic_algorithms(False)
    torch.manual_seed(request["seed"])
    samples = list(islice(op.sample_inputs("cuda", dtype, requires_grad=backward), MOST_INPUTS))
    chosen = random.Random(request["seed"]).sample(samples, min(request["inputs"], len(samples)))
    outcomes = {check(op, sample, mode, request) for sample in chosen}
    torch.cuda.synchronize()
    return next((outcome for outcome in ("nearer", "as-card", "match") if outcome in outcomes), "absent")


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
            return run_case(op, mode, request), ""
        except Different as different:
            return "wrong" if different.from_card or is_comparable(op) else "ran", str(different)
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}".partition("\n")[0]
    if request["card"] and not messages:
        on_card = Path(request["card"], f"{op.full_name}.{mode}.error")
        if request["native"]:
            on_card.write_text(error)
        if on_card.exists() and on_card.read_text()[:ALIKE] == error[:ALIKE]:
            return "absent", f"a card fails too: {error}"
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
