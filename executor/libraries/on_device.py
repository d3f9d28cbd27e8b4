"""Library calls that a GPU can queue, with no trip through the host."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.memory import Allocation, Memory
from zluda_trace.executor.model.operations import LibraryCall
from zluda_trace.executor.thread import Thread
from zluda_trace.translate.device import Device
from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass
from zluda_trace.translate.mathlib.fused import FusedProduct
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, OpMatrix, PointerBatch
from zluda_trace.translate.mathlib.queued.planner import GRAPHS, Destination, OwnKernels, planner_for
from zluda_trace.translate.mathlib.queued.product import Product
from zluda_trace.translate.mathlib.workspace import Workspace
from zluda_trace.translate.queues import Work
from zluda_trace.translate.queues.native import NativeQueue


@dataclass(frozen=True)
class DeviceRoutine:
    """A routine, and the way to ask for the same as the device's own work."""

    reference: Callable[[Workspace], None]
    operands: Sequence[Operand]
    """All that the work may touch."""
    plan: Callable[[OwnKernels, Destination], Work | None]

    def __call__(self, space: Workspace) -> None:
        self.reference(space)


def multiplying(reference: Callable[[Workspace], None], jobs: Sequence[FusedProduct]) -> DeviceRoutine:
    jobs = [_without_unread_c(job) for job in jobs if job.d.size]

    def plan(planner: OwnKernels, to: Destination) -> Work | None:
        return Work.all_of([planner.multiply(each, to) if each else None for each in map(Product.of, jobs)])

    return DeviceRoutine(reference, [operand for job in jobs for operand in job.operands], plan)


def convolving(
    reference: Callable[[Workspace], None],
    job: ConvolutionPass,
    tensors: Sequence[Array],
    alpha: Operand,
    beta: Operand,
) -> DeviceRoutine:
    """`tensors` are the input, the filters and the output, or their gradients."""
    return DeviceRoutine(
        reference, tensors, lambda planner, to: planner.convolve(job, tensors, alpha, beta, to)
    )


def transforming(
    reference: Callable[[Workspace], None], source: Operand, target: Operand, inverse: bool
) -> Callable[[Workspace], None]:
    if not (isinstance(source, Array) and isinstance(target, Array)):
        return reference
    return DeviceRoutine(
        reference, (source, target), lambda planner, to: planner.transform(source, target, inverse, to)
    )


def _without_unread_c(job: FusedProduct) -> FusedProduct:
    """Where beta is zero, c may be null."""
    beta = job.betas[0]
    return replace(job, c=job.d) if isinstance(beta, HostValue) and not beta.values.any() else job


def queue_on_device(
    thread: Thread, handle: int, routine: DeviceRoutine, compute: Callable[[Device], None], repeatable: bool
) -> bool:
    """False if it has to go through the host, which is also what names an operand that is out of bounds."""
    process = thread.process
    if not (isinstance(thread, LiveThread) and (planner := planner_for(process.device))):
        return False
    thread.activate()
    stream = thread.stream(handle)
    held = [each for operand in routine.operands for each in _allocations(process.memory, operand)]
    if None in held or not isinstance(stream.queue, NativeQueue):
        return False
    lane = GRAPHS if process.capture_of(stream) else stream.queue.stream
    with planner.lock:
        work = routine.plan(planner, Destination(stream.context.queues, lane))
    if not work:
        return False
    thread.enqueue(stream, LibraryCall(thread.serving, compute, work))
    if repeatable:
        process.repeats.allow(*set(held))
    return True


def _allocations(memory: Memory, operand: Operand) -> Iterator[Allocation | None]:
    """Those that it lies in, and None if some of it lies in none, or it is misaligned."""
    if isinstance(operand, OpMatrix):
        yield from _allocations(memory, operand.inner)
    elif isinstance(operand, PointerBatch):
        yield from _allocations(memory, operand.table)
    elif isinstance(operand, Array) and operand.size:
        start, size = operand.span()
        end = start + size
        while start < end:
            yield (found := None if operand.address % operand.dtype.itemsize else memory.find(start))
            start = found.address + found.size if found else end
