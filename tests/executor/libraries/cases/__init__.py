"""The cases: short programs that call the math libraries through a `Bench`.

The same case runs on NVIDIA's libraries (`record.py`) and on ours. Its inputs follow from its name,
so only what NVIDIA's libraries answered is stored.
"""

from tests.executor.libraries.cases import (
    blas,
    convolution,
    dnn,
    fourier,
    fused,
    generators,
    sparse,
    transfers,
    uneven,
)


def all_cases():
    """Each case's function of a bench, by name. The name begins with its group."""
    modules = (blas, fused, fourier, sparse, convolution, dnn, generators, transfers, uneven)
    return {name: case for module in modules for name, case in module.cases()}
