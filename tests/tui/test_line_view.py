"""The list that every pane is built on."""

from textual.app import App
from textual.content import Content

from tests.tui.driver import User, run_async
from zluda_trace.tui.viewer.widgets.line_view import LineView


class Numbers(LineView):
    def line(self, index, width):
        return Content(str(index))


@run_async
async def test_a_scrollbar_that_appears_after_a_jump_shows_the_place():
    async with App().run_test() as pilot:
        user, view = User(pilot), Numbers()
        await pilot.app.mount(view)
        await user.settle()
        view.set_count(1000)
        view.go(500)
        await user.settle()
        assert view.vertical_scrollbar.position == view.scroll_y > 400
