"""The cases: short programs that call the math libraries through a `Bench`.

The same case runs on NVIDIA's libraries (`record.py`) and on ours. Its inputs follow from its name,
so only what NVIDIA's libraries answered is stored.
"""

from tests.executor.libraries.cases import (
    blas,
    collectives,
    convolution,
    dnn,
    fourier,
    fused,
    generators,
    legacy,
    solvers,
    sparse,
    sparse_factors,
    sparse_formats,
    sparse_solvers,
    transfers,
    uneven,
)


def all_cases():
    """Each case's function of a bench, by name. The name begins with its group."""
    modules = (blas, fused, fourier, sparse, convolution, dnn, generators, transfers, uneven)
    modules += (collectives, legacy, solvers, sparse_factors, sparse_formats, sparse_solvers)
    return {name: case for module in modules for name, case in module.cases()}
