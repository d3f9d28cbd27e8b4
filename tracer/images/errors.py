"""The one error of this package."""

from zluda_trace.tracer.errors import TracerError


class ImageError(TracerError):
    """An image is damaged, or is not what it was taken for."""
