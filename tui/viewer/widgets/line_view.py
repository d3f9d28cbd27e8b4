"""A list with a cursor that draws only the lines in sight, however many there are."""

from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from zluda_trace.tui.viewer.theme import DIM, NAME, joined, styled

_CONTEXT = 2
"""Lines kept in sight beyond the cursor."""


class LineView(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"line--cursor", "line--marked"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup,ctrl+u,ctrl+b", "page(-1)", show=False),
        Binding("pagedown,ctrl+d,ctrl+f,space", "page(1)", show=False),
        Binding("home,g", "first", show=False),
        Binding("end,G", "last", show=False),
    ]

    cursor = 0
    count = 0
    placeholder = ""
    """Shown when there are no lines."""
    _placed = -1, 0.0

    def __init__(self) -> None:
        super().__init__()
        self._drawn: LRUCache[object, Strip] = LRUCache(512)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._drawn.clear()

    def line(self, index: int, width: int) -> Content:
        raise NotImplementedError

    def is_marked(self, index: int) -> bool:
        return False

    def cursor_moved(self) -> None:
        pass

    @property
    def rows_in_sight(self) -> int:
        return self.scrollable_content_region.height

    def set_count(self, count: int, width: int = 0) -> None:
        self.count = count
        self.virtual_size = Size(width, count)
        self.refresh()

    def go(self, index: int, *, centre: bool = False) -> None:
        self.cursor = max(0, min(index, self.count - 1))
        height, top = self.rows_in_sight, self.scroll_offset.y
        context = min(_CONTEXT, max(0, height - 1) // 2)
        if centre and not top + context <= self.cursor < top + height - context:
            top = self.cursor - height // 3
        self.set_top(max(min(top, self.cursor - context), self.cursor + context + 1 - height))
        self.cursor_moved()

    def place(self, index: int, share: float) -> None:
        """Go to a line, and keep it this far down the screen, at any size, until the cursor moves."""
        self._placed, self.cursor = (index, share), index
        self._keep_place()
        self.call_after_refresh(self._keep_place)

    def _keep_place(self) -> None:
        if self._placed[0] == self.cursor:
            self.set_top(self.cursor - int(self.rows_in_sight * self._placed[1]))
        self.go(self.cursor)

    def set_top(self, top: int) -> None:
        top = max(0, min(top, self.count - self.rows_in_sight))
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        self.refresh()

    def watch_show_vertical_scrollbar(self) -> None:
        """Textual does not move a scrollbar while it is hidden."""
        self.vertical_scrollbar.position = self.scroll_y

    def on_resize(self) -> None:
        self._keep_place()

    def action_move(self, by: int) -> None:
        self.go(self.cursor + by)

    def action_page(self, direction: int) -> None:
        by = direction * max(1, self.rows_in_sight - 1)
        self.set_top(self.scroll_offset.y + by)
        self.action_move(by)

    def action_first(self) -> None:
        self.go(0)

    def action_last(self) -> None:
        self.go(self.count - 1)

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) and self.scroll_offset.y + at.y < self.count:
            self.go(self.scroll_offset.y + at.y)

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        index, width = top + y, self.scrollable_content_region.width
        style, content = self.visual_style, Content()
        if 0 <= index < self.count:
            here = index == self.cursor
            content = joined(styled("▌", NAME) if here else " ", self.line(index, width - 1))
            if self.is_marked(index) or here:
                style = self.get_visual_style("line--marked" if self.is_marked(index) else "line--cursor")
        elif index == 0:
            content = styled(f" {self.placeholder}", DIM)
        key = content.plain, tuple(content.spans), style, left, width
        if (strip := self._drawn.get(key)) is None:
            strips = Visual.to_strips(self, content, left + width, 1, style, apply_selection=False)
            strip = (strips[0] if strips else Strip([])).crop_extend(left, left + width, style.rich_style)
            self._drawn[key] = strip
        return strip
