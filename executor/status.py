"""How a call fails, and the names and texts of statuses. The driver and the runtime number theirs alike."""

import functools
from enum import IntEnum
from pathlib import Path

from zluda_trace.tracer.api.description import library


class Status(IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_CONFIGURATION = 9
    INVALID_PITCH_VALUE = 12
    INVALID_SYMBOL = 13
    INVALID_TEXTURE = 18
    INVALID_TEXTURE_BINDING = 19
    INVALID_CHANNEL_DESCRIPTOR = 20
    INVALID_MEMCPY_DIRECTION = 21
    INVALID_FILTER_SETTING = 26
    INVALID_NORM_SETTING = 27
    INVALID_SURFACE = 37
    INVALID_DEVICE_FUNCTION = 98
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    UNSUPPORTED_LIMIT = 215
    PEER_ACCESS_UNSUPPORTED = 217
    INVALID_PTX = 218
    FILE_NOT_FOUND = 301
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    PEER_ACCESS_NOT_ENABLED = 705
    CONTEXT_IS_DESTROYED = 709
    ASSERT = 710
    HOST_MEMORY_ALREADY_REGISTERED = 712
    HOST_MEMORY_NOT_REGISTERED = 713
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILED = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_PERMITTED = 800
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    CAPTURE_WRONG_THREAD = 908
    GRAPH_EXEC_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912
    UNKNOWN = 999


class CudaError(Exception):
    """The call returns `status`, a value of its own library's status type."""

    def __init__(self, status: int) -> None:
        self.status = int(status)


def require(condition: object, status: int = Status.INVALID_VALUE) -> None:
    if not condition:
        raise CudaError(status)


def error_name(api: str, status: int) -> str | None:
    statuses = library(api).status
    return statuses.names.get(status) if statuses else None


def error_text(api: str, status: int) -> str | None:
    """CUDA's own text for a status that we return, and the name for any other. Some programs search it."""
    return _texts().get((api, status)) or error_name(api, status)


@functools.cache
def _texts() -> dict[tuple[str, int], str]:
    rows = (line.split("\t") for line in Path(__file__).with_name("error_texts.tsv").read_text().splitlines())
    return {(api, int(status)): text for api, status, text in rows}
