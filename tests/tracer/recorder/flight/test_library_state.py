"""Which old calls of a library the flight recorder keeps."""

import struct
from itertools import count

from zluda_trace.tracer.api.description import constant, function
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.recorder.flight.library_state import LibraryState


class Calls:
    def __init__(self):
        self.state, self._ids = LibraryState(), count(1)

    def make(self, name, inputs=None, **given):
        """A name that is an output is given the handle that the call makes."""
        known = function(name)
        outputs = {key: struct.pack("<Q", value) for key, value in given.items() if key in known.slot}
        arguments = Arguments([given.get(param.name, 0) for param in known.params], inputs or {}, outputs)
        call = r.Call(
            next(self._ids), None, 0, 1, hash(name), 0, 0, 0, None, None, arguments.encode(known.slots)
        )
        self.state.follow(call, r.Function(call.function, known.library, name, known.slots))
        return call.id

    @property
    def kept(self):
        return sorted({call.id for call in self.state.calls()})


def test_a_loop_leaves_only_the_latest_settings():
    calls = Calls()
    created = calls.make("cublasCreate_v2", handle=0x1000)
    for turn in range(50):
        mode = calls.make("cublasSetMathMode", handle=0x1000, mode=turn % 2)
        calls.make("cublasLtMatmulDescCreate", matmulDesc=0x2000)
        calls.make("cublasLtMatmulDescSetAttribute", matmulDesc=0x2000, attr=3)
        calls.make("cublasLtMatmulDescDestroy", matmulDesc=0x2000)
    assert calls.kept == [created, mode]


def test_a_destroyed_descriptor_stays_while_another_leans_on_it():
    calls = Calls()
    needed = [calls.make("cudnnBackendCreateDescriptor", descriptor=handle) for handle in (0x1000, 0x2000)]
    for name in ("CUDNN_ATTR_TENSOR_DIMENSIONS", "CUDNN_ATTR_TENSOR_STRIDES"):
        needed.append(calls.make("cudnnBackendSetAttribute", descriptor=0x1000, attributeName=constant(name)))
    tensor = {"arrayOfElements": struct.pack("<Q", 0x1000)}
    needed.append(calls.make("cudnnBackendSetAttribute", tensor, descriptor=0x2000))
    calls.make("cudnnBackendDestroyDescriptor", descriptor=0x1000)
    assert calls.kept == needed
    calls.make("cudnnBackendDestroyDescriptor", descriptor=0x2000)
    assert calls.kept == []


def test_a_generator_that_has_run_is_not_known():
    calls = Calls()
    calls.make("curandCreateGenerator", generator=0x1000)
    assert not calls.state.advanced
    calls.make("curandGenerateUniform", generator=0x1000)
    assert calls.state.advanced == {"curand"}
