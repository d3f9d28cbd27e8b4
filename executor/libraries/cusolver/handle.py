"""The handle and its settings, and the options of the 64-bit and Jacobi routines."""

from zluda_trace.executor.libraries.common import (
    answer,
    create_and_destroy,
    first_word,
    getter_and_setter,
    version_functions,
)
from zluda_trace.executor.libraries.cusolver.request import (
    INTERNAL_ERROR,
    INVALID_VALUE,
    NOT_INITIALIZED,
    SolverHandle,
)
from zluda_trace.executor.registry import handles
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.lapack.spectral import Method


class Params:
    """They choose among algorithms, of which we have one."""


version_functions("cusolver")
create_and_destroy(SolverHandle, "cusolverDnCreate", "cusolverDnDestroy", NOT_INITIALIZED)
getter_and_setter(SolverHandle, "stream", "cusolverDn{}Stream", NOT_INITIALIZED)
getter_and_setter(
    SolverHandle, "deterministic", "cusolverDn{}DeterministicMode", NOT_INITIALIZED, (1, 2), INTERNAL_ERROR
)
create_and_destroy(Params, "cusolverDnCreateParams", "cusolverDnDestroyParams", INVALID_VALUE)
create_and_destroy(
    Method, "cusolverDnCreate{Syevj,Gesvdj}Info", "cusolverDnDestroy{Syevj,Gesvdj}Info", INVALID_VALUE
)


@handles("cusolverDnSetAdvOptions")
def choose_algorithm(thread: Thread, call: Call) -> None:
    thread.get(Params, first_word(call), INVALID_VALUE)


@handles("cusolverDnX{syevj,gesvdj}Set{Tolerance,MaxSweeps,SortEig}")
def configure_jacobi(thread: Thread, call: Call) -> None:
    method = thread.get(Method, first_word(call), INVALID_VALUE)
    method.tolerance = call.get("tolerance", method.tolerance)
    method.is_sorted = bool(call.get("sort_eig", call.get("sort_svd", method.is_sorted)))


@handles("cusolverDnX{syevj,gesvdj}Get{Residual,Sweeps}", live_only=True)
def describe_jacobi(thread: Thread, call: Call) -> None:
    """Our method is direct: it takes one pass, and leaves nothing off the diagonal."""
    thread.get(Method, call.word("info"), INVALID_VALUE)
    answer(call, 0.0 if "residual" in call else 1)
