"""cuDNN's graph API and its layers."""

from tests.executor.libraries.cases.dnn import graphs, layers, sequences


def cases():
    for module in (graphs, layers, sequences):
        for name, case in module.cases():
            yield f"dnn/{name}", case
