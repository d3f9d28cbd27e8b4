"""The panes' names and keys, on one line."""

from textual.content import Content
from textual.reactive import reactive
from textual.style import Style
from textual.widget import Widget

from zluda_trace.tui.viewer.theme import DIM, joined, key_hint, spread, styled


class TabBar(Widget):
    active = reactive("")

    def __init__(self, titles: dict[str, str]) -> None:
        super().__init__()
        self._titles = titles
        self.auto_links = False

    def render(self) -> Content:
        tabs = []
        for number, (name, title) in enumerate(self._titles.items(), 1):
            if name == self.active:
                tab = styled(f" {number} {title} ", "bold reverse $text-primary")
            else:
                tab = joined(styled(f" {number} ", DIM), f"{title} ")
            tabs.append(tab.stylize(Style.from_meta({"@click": f"app.show({name!r})"})))
        help_hint = key_hint("?", "keys").stylize(Style.from_meta({"@click": "app.help"}))
        return spread(
            joined(*tabs, between=" "),
            joined(help_hint, key_hint("q", "quit"), between="  "),
            self.size.width,
        )
