"""Library calls as a device's own work, against NVIDIA's recorded answers and against the NumPy reference.

Our kernels run on `cpu`. The vendor's path runs on stand-ins for HIP, hipBLAS and hipFFT, and on a real GPU.
"""

import re
import subprocess
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.executor.libraries.bench import Bench, load_expected
from tests.executor.libraries.cases import all_cases
from tests.executor.libraries.ours import LiveBench, ReplayBench
from tests.executor.serve.hip_worker import run_kernels_on_the_host
from zluda_trace.common.system.children import Child
from zluda_trace.executor.libraries import on_device
from zluda_trace.executor.libraries.work import Work
from zluda_trace.executor.serve import server
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass, Passes, Window, in_order
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64
from zluda_trace.translate.mathlib.operands import Array, HostValue
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.queued import planner, tiled
from zluda_trace.translate.mathlib.queued.product import Product, matrix_of
from zluda_trace.translate.queues import Listener

CASES, EXPECTED = all_cases(), load_expected()
HERE = Path(__file__).parent
SINGLE = r"cublas/cublasSgem[mv](_v2|Batched|StridedBatched|GroupedBatched)/"
OTHER_TYPES = r"cublas/cublas([DH]gemm(_v2)?|GemmEx|HSHgemvBatched)/(?!c)|uneven/gemm/(?!c)"
EPILOGUES = r"cublaslt/matmul/(f32|row-|transposed|batched|pointer|in-place|beta|k-0|(relu|gelu)?_?(bias)?$)"
SAVED = r"cublaslt/matmul/(bf16-|gelu_aux|dgelu$|device)"
CONVOLUTIONS = r"cudnn/(Forward|Backward)|dnn/graph/(FORWARD|BACKWARD)"
TRANSFORMS = r"cufft/[CRZD]2[CRZD]/"


class Arena:
    def __init__(self, device, kind=None):
        self.device, self.base = device, device.map(Bench.ARENA_BYTES)
        self.planner = kind(device) if kind else planner.planner_for(device)

    def serve(self, case, name, expected):
        """The bench, and whether any of its calls went through the host."""
        live = LiveBench(name, expected, self.device)
        with (
            patch.object(on_device, "planner_for", lambda device: self.planner),
            patch.object(Work, "compute", autospec=True, side_effect=Work.compute) as on_host,
        ):
            case(live)
        return live, on_host.called

    def left_to_the_host(self, pattern):
        """Of the cases that match. Each must give NVIDIA's statuses and memory."""
        computed = {}
        for name in filter(re.compile(pattern).match, CASES):
            expected = EXPECTED[name] | {"base": self.base}
            CASES[name](replayed := ReplayBench(name, expected))
            if replayed.passed_over:
                continue
            self.device.fill(self.base, b"\0", replayed.used + 1)
            try:
                live, on_host = self.serve(CASES[name], name, expected)
                assert not live.executor.process.primary.error
                replayed.device.write(self.base, self.device.read(self.base, live.used))
                replayed.compare_memory()
            except AssertionError as error:
                error.add_note(f"in {name}")
                raise
            computed |= {name: on_host} if replayed.outputs else {}
        assert computed
        return [name for name, on_host in computed.items() if on_host]

    def do(self, plan):
        failures = []
        queues = self.device.open_queues(Listener(lambda *failure: failures.append(failure), print))
        queue = queues.create(blocking=False)
        queue.submit(work := plan(planner.Destination(queues, queue.stream)))
        queue.synchronize()
        assert work.count and not failures

    def placed(self, values):
        """With the strides that it has on the host."""
        strides = tuple(stride // values.itemsize for stride in values.strides)
        array = Array(self.device.map(values.nbytes), values.dtype, values.shape, strides)
        array.write(self.device, values)
        return array


def on_the_gpu(kind):
    return Arena(open_device(DeviceChoice("cuda", translate=True, exact=False)), kind)


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def own(request):
    if request.param == "gpu":
        return on_the_gpu(planner.OwnKernels)
    return Arena(open_device(DeviceChoice("cpu", exact=False)), planner.OwnKernels)


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm") / "lib"
    folder.mkdir()
    runtime, build = folder / "libamdhip64.so.7", ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed"]
    subprocess.run([*build, HERE.parents[1] / "translate/gpu/hip.c", "-o", runtime], check=True)
    for name, version in (("hipblas", 2), ("hipfft", 0)):
        target = folder / f"lib{name}.so.{version}"
        subprocess.run([*build, "-DROCM6", HERE / f"{name}.c", runtime, "-lm", "-o", target], check=True)
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("ROCM_PATH", str(folder.parent))
        run_kernels_on_the_host(patches.setattr)
        yield Arena(open_device(DeviceChoice("hip", exact=False)))


@pytest.mark.parametrize(
    "pattern",
    [
        SINGLE,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (EPILOGUES, OTHER_TYPES, SAVED, CONVOLUTIONS)
        ),
    ],
    ids=["single", "epilogues", "types", "saved", "convolutions"],
)
def test_our_kernels_give_the_recorded_answers(own, pattern):
    assert own.left_to_the_host(pattern) == []


def test_what_our_kernels_lack_goes_through_the_host(own):
    names = ["cublas/cublasCgemm_v2/plain", "cublaslt/matmul/relu_aux", "cufft/C2C/8"]
    assert own.left_to_the_host(f"({'|'.join(names)})$") == names


def small_integers(random, shape, dtype):
    """Their sums are exact, in whatever order."""
    return random.integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(
    "dtype", [F32, *(pytest.param(each, marks=pytest.mark.cuda) for each in (F16, BF16, F64))]
)
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_products_of_several_tiles_with_ragged_edges(own, orders, dtype):
    random, (m, n, k) = np.random.default_rng(1), (259, 131, 21)
    shapes = ((m, k), (k, n), (m, n))
    values = [small_integers(random, s, dtype).copy(o) for s, o in zip(shapes, orders + "F", strict=True)]
    a, b, c = map(own.placed, values)
    sums = F64 if dtype == F64 else F32
    alpha, beta, d = HostValue.of(2, sums), HostValue.of(-1, sums), matrix_of(c)
    product = Product(m, n, k, 1, alpha, matrix_of(a), matrix_of(b), beta, d, d, Precision(sums))
    plan = tiled.plan
    with patch.object(tiled, "plan", lambda product, multiprocessors: plan(product, 1)):
        own.do(lambda to: own.planner.multiply(product, to))
    a, b, before = (each.astype(F64) for each in values)
    assert (c.read(own.device).astype(F64) == 2 * a @ b - before).all()


@pytest.mark.parametrize("target", ["output", "input", "filter"])
def test_convolutions_of_random_shapes(own, target):
    random = np.random.default_rng(2)

    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    for trial in range(12):
        groups, (inputs, outputs) = 1 + trial % 3, pair(1, 5)
        window = Window(pair(0, 3), pair(1, 4), pair(1, 2), trial % 4 > 1, groups, pair(0, 2))
        image, filters = (3, groups * inputs, *pair(7, 12)), (groups * outputs, inputs, *pair(1, 4))
        passes = Passes(window, image, filters, window.output_shape(image, filters))
        values = [small_integers(random, shape, F32) for shape in (image, filters, passes.output)]
        if trial % 2:
            values = [np.moveaxis(np.moveaxis(each, 1, -1).copy(), -1, 1) for each in values]
        tensors, job = [*map(own.placed, values)], ConvolutionPass(passes, target, F32)
        factors = HostValue.of(2, F32), HostValue.of(3, F32)
        own.do(partial(own.planner.convolve, job, tensors, *factors))
        first, second, before = in_order(target, *values)
        expected = 2 * passes.towards(target)[0](first, second) + 3 * before
        assert (in_order(target, *tensors)[2].read(own.device) == expected).all(), passes


def test_an_operand_past_its_allocation_is_named(own):
    def overrun(bench):
        bench.make = lambda call: bench.executor.serve(1, call)
        bench.executor.process.warn = told.append
        one, last = np.ones(1, F32), own.base + Bench.ARENA_BYTES - 64
        sizes = dict.fromkeys(("m", "n", "k", "lda", "ldb", "ldc"), 8)
        handle = bench.create("cublasCreate_v2")
        bench.call(
            "cublasSgemm_v2", handle=handle, **sizes, alpha=one, beta=one, A=own.base, B=own.base, C=last
        )
        bench.call("cuCtxSynchronize")

    told = []
    _, on_host = own.serve(overrun, "overrun", {"base": own.base, "calls": []})
    assert on_host
    assert "cublasSgemm_v2 faulted: an operand of 256 bytes" in told[0]


def test_hipblas_gets_the_products_that_it_takes(hip):
    with patch.object(tiled, "plan", side_effect=tiled.plan) as ours:
        assert hip.left_to_the_host(r"cublas/cublasSgem(m(?!Ex).*/(?!k-0|alpha-0)|v_v2/plain)") == []
    assert ours.call_args_list == []


@pytest.mark.slow
def test_our_kernels_do_the_epilogues_and_what_hipblas_declines(hip):
    assert (
        hip.left_to_the_host(
            "cublaslt/matmul/(f32|row-major|bias|gelu_aux_bias)$|cublas/cublas(Dgemm_v2/plain|Sgem[mv]Batched)"
        )
        == []
    )


@pytest.mark.slow
def test_a_gradient_may_replace_the_saved_input_of_gelu(hip):
    """GELU's slope is a half at zero."""
    a, d = (hip.placed(np.full((8, 8), value, F32, "F")) for value in (1, 0))
    (one, zero), ones, saved = (HostValue.of(n, F32) for n in (1, 0)), matrix_of(a), matrix_of(d)
    operands = one, ones, ones, zero, saved, saved
    product = Product(8, 8, 8, 1, *operands, Precision(F32), activation="dgelu", auxiliary=saved)
    hip.do(partial(hip.planner.multiply, product))
    assert (d.read(hip.device) == 4).all()


def test_hipfft_gets_the_transforms(hip):
    assert hip.left_to_the_host(TRANSFORMS) == []


@pytest.mark.slow
def test_a_hipfft_that_aborts_is_not_used(hip, monkeypatch):
    monkeypatch.setenv("FAULT", "create")
    assert Arena(hip.device, planner.VendorLibraries).left_to_the_host("cufft/C2C/8$") == ["cufft/C2C/8"]


REPEATED = ["alpha 240", "pointer mode 400", "stream 160", "graph 1600", "bias 310"]
"""What programs/gemms.cu prints on NVIDIA's libraries."""


@pytest.mark.slow
def test_repeated_products_notice_what_has_changed(hip, build, monkeypatch, capfd):
    monkeypatch.setattr(
        server, "_start_worker", lambda *given: Child("tests.executor.libraries.counting_worker", *given)
    )
    status = server.run_program([str(build("gemms"))], DeviceChoice("hip", exact=False), print, None)
    out, err = capfd.readouterr()
    assert (status, out.splitlines()) == (0, REPEATED)
    assert set(err.splitlines()) == {"cublasSgemm_v2 queued", "cublasLtMatmul queued"}
    assert err.count("cublasLtMatmul") < 15, "the stub repeats most of the 30"


@pytest.mark.cuda
@pytest.mark.parametrize("choice", planner.CHOICES)
def test_repeated_products_on_the_gpu(cli, build, monkeypatch, choice):
    monkeypatch.setenv(planner.SETTING, choice)
    done = cli("run", "--backend", "cuda", "--translate", build("gemms"))
    assert (done.returncode, done.stdout.splitlines()) == (0, REPEATED), done.stderr


def test_the_setting(hip, monkeypatch):
    def chosen(value):
        monkeypatch.setenv(planner.SETTING, value)
        with patch.dict(planner._planners, clear=True):
            return planner.planner_for(hip.device)

    assert (chosen("host"), type(chosen("own"))) == (None, planner.OwnKernels)
    with pytest.raises(
        DeviceError, match="ZLUDA_TRACE_LIBRARIES is 'of', and must be one of vendor, own, host"
    ):
        chosen("of")


@pytest.mark.cuda
@pytest.mark.parametrize(
    "pattern",
    ["cublas/cublas(.?[gG]emm(?!.*(alpha|k)-0)|[SD]gem[mv])|uneven/gemm", EPILOGUES, SAVED, TRANSFORMS],
    ids=range(4),
)
def test_nvidias_libraries_give_the_recorded_answers(pattern):
    assert on_the_gpu(planner.VendorLibraries).left_to_the_host(pattern) == []
