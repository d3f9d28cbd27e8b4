"""Who does a library call on the device: the vendor's library, or our own kernels."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from zluda_trace.translate import rocm
from zluda_trace.translate.device import Device, Module, Program
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.mathlib import hipblas
from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand
from zluda_trace.translate.mathlib.queued import nvidia, tiled
from zluda_trace.translate.mathlib.queued.blas import Blas, Cublas, CublasLibrary, Hipblas
from zluda_trace.translate.mathlib.queued.convolution import products_of
from zluda_trace.translate.mathlib.queued.fourier import Cufft, Fourier, Hipfft, try_hipfft
from zluda_trace.translate.mathlib.queued.product import Product
from zluda_trace.translate.queues import Marker, Queues, Work
from zluda_trace.translate.queues.native import native

if TYPE_CHECKING:
    from zluda_trace.translate.devices.gpu.direct import DirectDevice

SETTING = "ZLUDA_TRACE_LIBRARIES"
CHOICES = ("vendor", "own", "host")
GRAPHS = 0
"""The lane of all work that is captured, since a graph may be launched on any stream."""


class Destination(NamedTuple):
    queues: Queues
    lane: int
    """The runtime's stream, or `GRAPHS`. Work in one lane never overlaps, so it may share scratch memory."""


class OwnKernels:
    """Its methods give None for what has to go through the host."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._modules: dict[tiled.Variant, Module] = {}
        self.lock = threading.Lock()
        """To be held around every call."""

    def multiply(self, product: Product, to: Destination) -> Work | None:
        return self._tiled(product, to)

    def convolve(
        self, job: ConvolutionPass, tensors: Sequence[Array], alpha: Operand, beta: Operand, to: Destination
    ) -> Work | None:
        products = products_of(job, tensors, alpha, beta)
        return Work.all_of([self._tiled(product, to) for product in products]) if products else None

    def transform(self, source: Array, target: Array, inverse: bool, to: Destination) -> Work | None:
        return None

    def _tiled(self, product: Product, to: Destination) -> Work | None:
        if not (planned := tiled.plan(product, self._device.info.multiprocessors)):
            return None
        variant, launch = planned
        if variant not in self._modules:
            self._modules[variant] = self._device.load(Program(tiled.Source(variant).text()))
        return to.queues.launch(self._modules[variant], tiled.KERNEL, launch)


class VendorLibraries(OwnKernels):
    _device: "DirectDevice"
    _last_in_a_graph: Marker | None = None

    @cached_property
    def _blas(self) -> Blas | None:
        device = self._device
        try:
            if device.info.backend == "cuda":
                return nvidia.load("cublas", lambda path: Cublas(CublasLibrary(path), device))
            found = hipblas.open_hipblas(device)
            return None if isinstance(found, str) else Hipblas(found, device)
        except DeviceError:
            return None

    @cached_property
    def _fourier(self) -> Fourier | None:
        device = self._device
        if device.info.backend == "cuda":
            library = nvidia.load("cufft", Cufft)
            return Fourier(library, device.allocate) if library else None
        if hipblas.trial_failure("hipFFT", try_hipfft, int(device.info.details["device"])):
            return None
        return Fourier(rocm.load("hipfft", Hipfft), device.allocate)

    def multiply(self, product: Product, to: Destination) -> Work | None:
        work = self._around_blas(self._blas, product, to) if self._blas else None
        return self._in_lane(work, to) or self._tiled(product, to)

    def transform(self, source: Array, target: Array, inverse: bool, to: Destination) -> Work | None:
        native().bind_thread(self._device.streams.table)
        work = self._fourier.transform(source, target, inverse, *to) if self._fourier else None
        return self._in_lane(work, to)

    def _in_lane(self, work: Work | None, to: Destination) -> Work | None:
        if not work or to.lane != GRAPHS:
            return work
        last = self._last_in_a_graph = self._last_in_a_graph or to.queues.marker(timed=False)
        return Work.all_of([last.waiting, work, last.recording])

    def _around_blas(self, blas: Blas, p: Product, to: Destination) -> Work | None:
        """What BLAS lacks is done by our kernel, with no terms to sum: c and the bias are put in d before the
        product is added, and the activation is applied to d afterwards."""
        if p.is_plain:
            return blas.multiply(p, to.lane)
        if not (isinstance(p.alpha, HostValue) and isinstance(p.beta, HostValue)) or _rounds_early(p, p.beta):
            return None
        if p.auxiliary and p.auxiliary.address == p.d.address:  # The product would overwrite it unread.
            return None
        one, parts = HostValue.of(1, p.alpha.dtype), []
        bare = replace(p, c=p.d, bias=None, activation=None, auxiliary=None)
        if p.bias or (p.c != p.d and p.beta.values):
            parts.append(self._tiled(replace(p, k=0, activation=None, auxiliary=None), to))
            bare = replace(bare, beta=one)
        parts.append(blas.multiply(bare, to.lane))
        if p.activation:
            parts.append(self._tiled(replace(p, k=0, beta=one, c=p.d, bias=None), to))
        return Work.all_of(parts)


def _rounds_early(p: Product, beta: HostValue) -> bool:
    """Whether what is put in d first would be cut to 16 bits, which a sum that cancels would show."""
    if p.d.dtype.itemsize > 2:
        return False
    if p.bias:
        return bool(beta.values) or p.bias.dtype != p.d.dtype
    return p.c != p.d and bool(beta.values) and (abs(beta.values) != 1 or p.c.dtype != p.d.dtype)


_planners: WeakKeyDictionary[Device, OwnKernels | None] = WeakKeyDictionary()
_choosing = threading.Lock()


def planner_for(device: Device) -> OwnKernels | None:
    """None where library calls go through the host. Raises `DeviceError` for a setting that means nothing."""
    if not device.info.own_pointers:
        return None
    with _choosing:
        if device not in _planners:
            if (choice := os.environ.get(SETTING) or CHOICES[0]) not in CHOICES:
                raise DeviceError(f"{SETTING} is {choice!r}, and must be one of {', '.join(CHOICES)}")
            kind = {"vendor": VendorLibraries, "own": OwnKernels}.get(choice)
            _planners[device] = kind(device) if kind else None
        return _planners[device]
