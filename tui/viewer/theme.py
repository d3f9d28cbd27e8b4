"""Colours, symbols and safe text.

Every verdict has a symbol of its own, so that nothing depends on colour. Text from a trace reaches the screen
only through `plain` or `styled`, which parse no markup and let no escape code through.
"""

from textual.content import Content
from textual.theme import Theme

from zluda_trace.common.text import one_line

DIM = "$foreground-muted"
GOOD, BAD, WARNING = "$text-success", "$text-error", "$text-warning"
NAME, POINTER, ACCENT = "$text-primary", "$text-secondary", "$text-accent"

VERDICT_STYLES = {
    "identical": ("✓", GOOD),
    "close": ("≈", POINTER),
    "unstable": ("~", WARNING),
    "different": ("✗", BAD),
    "faulted": ("‼", BAD),
    "untranslated": ("⊘", WARNING),
    "unchecked": ("?", DIM),
    "failed": ("!", BAD),
}

_HEAT = (
    *[("·", "$foreground 25%"), ("?", DIM)],
    *[("░", POINTER)] * 4,
    *[("▒", WARNING)] * 2,
    *[("▓", BAD), ("█", BAD), ("█", BAD), ("N", f"bold {ACCENT}")],
)

DARK = Theme(
    name="zluda-dark",
    primary="#4f9cf0",
    secondary="#2fb5b0",
    accent="#b98af5",
    success="#46b95c",
    warning="#e0a526",
    error="#f5483f",
    foreground="#dde3ec",
    background="#10141b",
    surface="#161c26",
    panel="#222b3a",
    variables={"footer-key-foreground": "#7fb8f5"},
)
LIGHT = Theme(
    name="zluda-light",
    primary="#1470e0",
    secondary="#0d9a96",
    accent="#8a4fe8",
    success="#22a045",
    warning="#d08c00",
    error="#f02830",
    foreground="#1d232b",
    background="#fcfcfd",
    surface="#f1f3f7",
    panel="#dde3ec",
    dark=False,
    variables={"footer-key-foreground": "#0b57b5"},
)

_LONGEST_LINE = 2000


def plain(text: object) -> Content:
    """One line."""
    return Content(one_line(str(text)[:_LONGEST_LINE]).expandtabs(4))


def styled(text: object, style: str) -> Content:
    return plain(text).stylize(style) if style else plain(text)


def joined(*parts: Content | str, between: str = "") -> Content:
    return Content(between).join([part if isinstance(part, Content) else plain(part) for part in parts])


def lines(*parts: Content | str) -> Content:
    return joined(*parts, between="\n")


def badge(verdict: str, text: str | None = None) -> Content:
    symbol, style = VERDICT_STYLES.get(verdict, ("?", DIM))
    return styled(f"{symbol} {verdict if text is None else text}", style)


def spread(left: Content, right: Content, width: int) -> Content:
    """`right` against the right edge, and as much of `left` as there is room for."""
    room = max(0, width - right.cell_length - bool(right))
    return joined(left.truncate(room, ellipsis=True, pad=True), " " * bool(right), right)


def key_hint(key: str, meaning: str) -> Content:
    return joined(styled(key, f"bold {NAME}"), styled(f" {meaning}", DIM))


def heat_style(level: int, judged: bool) -> tuple[str, str]:
    """For a bin of the ULP histogram, or the two levels below them. Change is no error, so not red."""
    symbol, style = _HEAT[level + 2]
    return (symbol, style) if judged or level < 0 else ("▓", NAME)
