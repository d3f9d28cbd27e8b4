"""The spatial transformer."""

from functools import partial

from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Settings,
    element_type,
    packed,
    settings_functions,
)
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn import sampling
from zluda_trace.translate.mathlib.operands import Array


class TransformerSettings(Settings):
    pass


settings_functions(TransformerSettings, "SpatialTransformer", "cudnnSetSpatialTransformerNdDescriptor")


def _grid(request: Request, name: str) -> Array:
    how = request.descriptor(TransformerSettings, "stDesc")
    require(how["dimA"] and len(how["dimA"]) == 4 and min(how["dimA"]) > 0, BAD_PARAM)
    batch, _, rows, columns = how["dimA"]
    return packed(request.address(name), element_type(how["dataType"]), (batch, rows, columns, 2))


def _theta(request: Request, name: str, grid: Array) -> Array:
    return packed(request.address(name), grid.dtype, (grid.shape[0], 2, 3))


def _require_sampled(x: Array, grid: Array, y: Array) -> None:
    require(
        len(x.shape) == 4 and x.shape[0] == grid.shape[0] and y.shape == x.shape[:2] + grid.shape[1:3],
        BAD_PARAM,
    )


@handles("cudnnSpatialTfGridGeneratorForward")
def make_grid(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    grid = _grid(request, "grid")
    layer = partial(sampling.affine_grid, rows=grid.shape[1], columns=grid.shape[2])
    request.submit(layer, [_theta(request, "theta", grid)], [grid])


@handles("cudnnSpatialTfGridGeneratorBackward")
def grid_gradient(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    dgrid = _grid(request, "dgrid")
    request.submit(sampling.affine_grid_backward, [dgrid], [_theta(request, "dtheta", dgrid)])


@handles("cudnnSpatialTfSamplerForward")
def sample(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    x, grid, y = request.tensor("x"), _grid(request, "grid"), request.tensor("y")
    _require_sampled(x, grid, y)
    request.submit(sampling.sample, [x, grid], [request.blend(y)])


@handles("cudnnSpatialTfSamplerBackward")
def sample_gradients(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    (x, dx), grid, dy = request.alike("x", "dx"), _grid(request, "grid"), request.tensor("dy")
    _require_sampled(x, grid, dy)
    results = [request.blend(dx), request.blend(_grid(request, "dgrid"), "Dgrid")]
    request.submit(sampling.sample_backward, [x, grid, dy], results)
