"""cuDNN's graph API and its layers. The cases in `dnn/host/` pass host memory that a trace does not hold."""

from tests.executor.libraries.cases.dnn import graphs, layers, sequences


def cases():
    for module in (graphs, layers, sequences):
        for name, case in module.cases():
            yield f"dnn/{name}", case
