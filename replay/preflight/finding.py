from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    name: str
    state: Literal["ok", "absent", "broken"]
    text: str
    advice: str = ""
    details: dict[str, str] = field(default_factory=dict)
