"""What the recorded cases cannot show of cuDNN: randomness, refusals, and a whole program on the stubs."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.executor.libraries.bench import load_expected
from tests.executor.libraries.cases import all_cases
from tests.executor.libraries.cases.convolution import tensor
from tests.executor.libraries.cases.dnn import graphs, sequences
from tests.executor.libraries.cases.dnn.layers import Layer
from tests.executor.libraries.ours import Accepting, FreeBench, ReplayBench, elements
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.mathlib.dnn import cells
from zluda_trace.translate.mathlib.dnn.bounded import Bounded
from zluda_trace.translate.mathlib.dnn.dropout import Dropout
from zluda_trace.translate.mathlib.dnn.recurrent import Network, Unrolled
from zluda_trace.translate.mathlib.dtypes import BF16, F32, F64
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace

CASES, EXPECTED = all_cases(), load_expected()


def test_dropout_keeps_its_share_and_draws_again_and_backward_follows():
    layer, count = Layer(bench := FreeBench()), 20_000
    shape, ones = tensor(bench, F32, (1, 1, 1, count)), bench.place(np.ones(count, F32))
    states, reserve = (bench.base + (1 << 20), 16), (bench.base + (2 << 20), count // 8)

    def drop(how, way="Forward"):
        layer.call(f"Dropout{way}", how, shape, ones, shape, result := layer.memory(count), *reserve)
        return bench.floats(result, count)

    how = layer.descriptor("Dropout", layer.handle, 0.75, *states, 5)
    first = drop(how)
    assert set(first) == {0, 4} and abs(first.mean() - 1) < 0.06
    assert (drop(how, "Backward") == first).all()
    restored = layer.descriptor("Dropout", layer.handle, 0.75, *states, 0, setter="RestoreDropoutDescriptor")
    assert abs(np.corrcoef(drop(restored), first)[0, 1]) < 0.04
    assert (drop(layer.descriptor("Dropout", layer.handle, 0.75, *states, 5)) == first).all()


def test_a_network_with_dropout_has_the_gradient_of_its_own_output():
    network = Network(cells.GRU, 3, 4, 4, 3, 2, (), F64, Precision(F64), Dropout(0.5))
    random, space, key = np.random.default_rng(0), Workspace(None), np.array([1, 2], np.uint64)
    weights, step, x = (
        random.normal(size=network.size),
        random.normal(size=network.size),
        random.normal(size=(4, 2, 3)),
    )
    zero = cells.State(*[Bounded(space, np.zeros((6, 2, 4)))] * 2)

    def run(weights, key=key):
        return Unrolled(
            network, Bounded(space, weights), Bounded(space, x), zero, np.ones((4, 2, 1), bool), key
        )

    slope = run(weights).backward(Bounded(space, np.ones((4, 2, 8))), zero).weights.values @ step
    above, below = (run(weights + sign * 1e-6 * step).y.values.sum() for sign in (1, -1))
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-6)
    assert not np.allclose(run(weights).y.values, run(weights, key + 1).y.values)


def test_a_replay_does_not_judge_a_gradient_whose_forward_input_is_gone():
    class Overwriting(ReplayBench):
        def check(self, call, status, outputs):
            super().check(call, status, outputs)
            if call.function.name == "cudnnRNNForward":
                self.upload(call.word("x"), bytes(16))

    with pytest.raises(Untranslated, match="reserve space"):
        sequences.recurrent(Overwriting(name := "dnn/rnn/lstm/plain", EXPECTED[name]), cell=2)


def test_an_attribute_or_an_operation_that_we_lack_is_named():
    graph = graphs.Graph(FreeBench())
    x, offsets = graph.tensor(graphs.SHAPE), graph.tensor((2, 1, 1, 1))
    graph.pointwise("NEG", XDESC=x, YDESC=graph.virtual(graphs.SHAPE), TDESC=offsets)
    with pytest.raises(Unsupported, match="CUDNN_ATTR_OPERATION_POINTWISE_TDESC"):
        graph.run()
    graph.operations.clear()
    graph.add("CONCAT", OUTPUT_DESC=x)
    with pytest.raises(Unsupported, match="operation CONCAT"):
        graph.run()


def test_a_graphs_mask_follows_from_its_seed_and_offset_alone():
    def mask(seed, offset):
        graph = graphs.Graph(bench := FreeBench())
        graph.mask(graph.tensor((2, 2, 50, 50)), 0.75, seed, offset)
        graph.run()
        return bench.floats(bench.base, 10_000)

    first = mask(seed := -(2**62), 8)
    assert set(first) == {0, 1} and abs(first.mean() - 0.75) < 0.02
    assert (mask(seed, 8) == first).all()
    assert all(abs(np.corrcoef(other, first)[0, 1]) < 0.04 for other in (mask(seed + 1, 8), mask(seed, 12)))


def test_attention_with_dropout_is_replayed_only_where_the_mask_was_ours():
    with pytest.raises(Unresolved, match="random numbers"):
        graphs.attention(Accepting(served=False), kept=0.5)
    graphs.attention(replayed := Accepting(served=True), kept=0.5)
    graphs.attention(live := FreeBench(), kept=0.5)
    assert replayed.device.read(live.base, live.used) == live.device.read(live.base, live.used)
    assert len(replayed.outputs) == 2


def test_attentions_accumulator_is_no_result_and_virtual_operands_are_bounded_as_bf16():
    """As in the backward graph of PyTorch's attention on an H200, which has its own layout for dQ's sums."""

    graph, shape = graphs.Graph(bench := Accepting()), (1, 8, 8)
    left, right = (
        graph.matmul(graph.tensor(shape, BF16), graph.tensor(shape, BF16), graph.virtual(shape))
        for _ in range(2)
    )
    sums = graph.matmul(left, right, graph.tensor(shape))
    graph.pointwise("IDENTITY", XDESC=sums, YDESC=graph.tensor(shape))
    graph.run()
    (result,) = bench.outputs
    a, b, c, d = (np.frombuffer(data, BF16).astype(F32).reshape(8, 8) for _, data in bench.placed[:4])
    rounded = (a @ b).astype(BF16).astype(F32) @ (c @ d).astype(BF16).astype(F32)
    assert result.address == bench.placed[-1][0]
    assert np.allclose(elements(bench.device, result).ravel(), rounded.ravel(), 0, result.bounds.ravel())


@pytest.mark.parametrize(
    "name",
    [
        "graph/FORWARD/long",
        "graph/fused/attention",
        "graph/norm/LAYER",
        "batch-norm/spatial",
        "rnn/lstm/long",
        "ctc/1",
    ],
)
def test_inputs_that_are_three_percent_off_are_beyond_the_bounds(name):
    class Skewed(ReplayBench):
        def noise(self, count, dtype):
            return (super().noise(count, dtype) * np.resize([1.03, 0.97], count)).astype(dtype)

    CASES[name := f"dnn/{name}"](right := ReplayBench(name, EXPECTED[name]))
    CASES[name](wrong := Skewed(name, EXPECTED[name]))
    for ours, theirs in zip(wrong.outputs[:1], right.outputs, strict=False):
        found, wanted = elements(wrong.device, ours), elements(right.recorded_memory(), theirs)
        assert np.isclose(found, wanted, ours.relative, ours.bounds).mean() < 0.5


def test_a_program_of_each_family_is_recorded_on_our_library_and_replays(cli, tmp_path):
    names = [
        "graph/BACKWARD_FILTER/grouped", "graph/fused/attention", "batch-norm/ex-2", "pooling/0",
        "softmax/1-1", "rnn/lstm/projected", "ctc/1", "transformer/float32", "dropout/0.0",
        "host/ctc/1",
    ]  # fmt: skip
    trace, program = (
        tmp_path / "trace.db",
        (sys.executable, "-m", "tests.executor.libraries.record", "--worker"),
    )
    asked = {"input": json.dumps([f"dnn/{name}" for name in names]), "cwd": Path(__file__).parents[3]}
    done = cli("record", "--backend", "cpu", "-o", trace, "--", *program, **asked)
    printed = dict(json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("case "))
    assert (done.returncode, len(printed)) == (0, len(names)), done.stderr
    for name, answers in printed.items():
        CASES[name](checked := ReplayBench(name, EXPECTED[name]))
        CASES[name](served := ReplayBench(name, answers))
        checked.compare_memory()
        left = served.recorded_memory().read(served.base, served.used)
        assert left == checked.device.read(checked.base, checked.used), name

    assert cli("replay", trace, "--backend", "cpu", "-o", tmp_path / "result.db").returncode == 0
    with Trace(tmp_path / "result.db") as result:
        verdicts = result.find(r.Verdict)
    assert {verdict.verdict for verdict in verdicts} == {"identical"}
    assert {"cudnnBackendExecute", "cudnnRNNBackwardWeights_v8", "cudnnCTCLoss_v8", "cudnnCTCLoss"} <= {
        v.name for v in verdicts
    }
