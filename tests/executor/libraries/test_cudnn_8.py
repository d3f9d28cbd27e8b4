"""cuDNN 8's older calls for recurrent networks. Each must give what the GPU gave for its successor."""

import numpy as np
import pytest

from tests.executor.libraries.bench import load_expected, made_handle
from tests.executor.libraries.cases.dnn import sequences
from tests.executor.libraries.ours import LiveBench, ReplayBench
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import function

PASSES = {
    "cudnnRNNForward": ("ForwardInference", "ForwardTraining"),
    "cudnnRNNBackwardData_v8": ("BackwardData",),
    "cudnnRNNBackwardWeights_v8": ("BackwardWeights",),
}
OLDER_PASSES = {f"cudnnRNN{name}{form}" for names in PASSES.values() for name in names for form in ("", "Ex")}
CASES, EXPECTED = {f"dnn/{name}": case for name, case in sequences.cases()}, load_expected()
PACKED = ["lstm/plain", "lstm/projected", "gru/deep-both-ways", "tanh/no-states", "relu/bias-1", "gru/f16"]


class Older:
    """Makes the older calls in place of a case's."""

    form = ""

    def __init__(self, name):
        super().__init__(name, EXPECTED[name])
        self.layouts, self.network = {}, {}

    def check(self, call, status, outputs):
        name, given = call.function.name, {p.name: call[p.name] for p in call.function.params}
        if name.startswith("cudnnGetRNN"):
            call.arguments.outputs.update(outputs)
        if name == "cudnnSetRNNDescriptor_v8":
            self.describe(given)
        elif name in PASSES:
            self.run_passes(name, given)
        elif name == "cudnnGetRNNWeightSpaceSize":
            size = self.older("GetRNNParamsSize", given | self.network, xDesc=self.step(1, self.width))
            if isinstance(self, LiveBench):
                assert size.arguments.outputs["sizeInBytes"] == outputs["weightSpaceSize"]
        elif name == "cudnnGetRNNWeightParams":
            self.find_weights(given, outputs)
        elif name != "cudnnGetRNNTempSpaceSizes" and not name.startswith("cudnnGetTensor"):
            super().check(call, status, outputs)
            self.layouts[given.get("rnnDataDesc")] = given

    def older(self, name, given, **more):
        known = function(f"cudnn{name}").param
        call = Call.build(
            f"cudnn{name}", **{key: value for key, value in (given | more).items() if key in known}
        )
        super().check(call, 0, {})
        return call

    def new(self, kind, **settings):
        made = (call := self.older(f"Create{kind}Descriptor", {})).output(made_handle(call))
        self.older(
            f"Set{kind}NdDescriptor", self.network | settings, tensorDesc=made, filterDesc=made, nbDims=3
        )
        return made

    def step(self, batch, width):
        return self.new("Tensor", dimA=[batch, width, 1], strideA=[width, 1, 1])

    def describe(self, given):
        self.network, self.width = given, given["inputSize"]
        self.older("SetRNNDescriptor_v6", given, direction=given["dirMode"])
        self.older("SetRNNMatrixMathType", given, mType=given["mathType"])
        if given["biasMode"] != 2:
            self.older("SetRNNBiasMode", given)
        if given["projSize"] != given["hiddenSize"]:
            self.older("SetRNNProjectionLayers", given, recProjSize=given["projSize"])

    def find_weights(self, given, outputs):
        found = self.new("Filter", filterDimA=[1, 1, 1])
        more = {"xDesc": self.step(1, self.width), "w": given["weightSpace"]}
        for kind, part in (("Matrix", "Mat"), ("Bias", "Bias")):
            call = self.older(f"GetRNNLinLayer{kind}Params", given | more, **{f"linLayer{part}Desc": found})
            if isinstance(self, LiveBench):
                assert call.arguments.outputs[f"linLayer{part}"] == outputs[f"{kind[0].lower()}Addr"]

    def sequence(self, handle):
        lengths, width = np.array(self.layouts[handle]["seqLengthArray"]), self.layouts[handle]["vectorSize"]
        return handle if self.form else [self.step((lengths > n).sum(), width) for n in range(lengths.max())]

    def run_passes(self, name, given):
        itemsize = {0: 4, 1: 8, 2: 2}[self.network["dataType"]]
        weights = self.new("Filter", filterDimA=[given["weightSpaceSize"] // itemsize, 1, 1])
        more = {"w": given.get("weightSpace"), "dw": given.get("dweightSpace"), "wDesc": weights}
        more |= {"dwDesc": weights, "seqLength": self.layouts[given["xDesc"]]["maxSeqLength"]}
        for d in ("", "d"):
            more |= {f"{d}{end}Desc": self.sequence(given[f"{end}Desc"]) for end in "xy"}
            more |= {f"{d}{part}{end}Desc": given.get(f"{part}Desc") for part in "hc" for end in "xy"}
        if not self.form:
            size = self.older("GetRNNTrainingReserveSize", given | more).output("sizeInBytes")
            given["reserveSpaceSize"] = size or given["reserveSpaceSize"]
        for each in PASSES[name]:
            self.older(
                f"RNN{each}{self.form}", given | more, reserveSpaceSizeInBytes=given["reserveSpaceSize"]
            )


@pytest.mark.parametrize(
    ("case", "form"), [*((case, "") for case in PACKED), ("lstm/padded", "Ex"), ("gru/batch-first", "Ex")]
)
def test_the_older_calls_give_what_the_gpu_gave_for_the_newer(case, form):
    name = f"dnn/rnn/{case}"
    replayed, live = (type("Bench", (Older, kind), {"form": form})(name) for kind in (ReplayBench, LiveBench))
    for bench in (replayed, live):
        CASES[name](bench)
    assert live.device.read(live.base, live.used) == replayed.device.read(live.base, live.used)
    assert 0 < replayed.compare_memory() <= 0.02
