"""What `explain` found, as a few lines above the PTX."""

from typing import Any

from zluda_trace.tui.summary import flattened
from zluda_trace.tui.viewer.look import DIM, plain, styled
from zluda_trace.tui.viewer.paragraphs import Paragraph


def explanation_text(found: dict[str, Any]) -> list[Paragraph]:
    return [(styled(f"{label} ", DIM), plain(text)) for label, text in flattened(found)]
