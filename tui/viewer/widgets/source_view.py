"""The source text of one instruction, or of a place that it was inlined into."""

from pathlib import PureWindowsPath

from zluda_trace.common.progress import Progress
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import SourceLine
from zluda_trace.replay.share.source_files import SourceFiles
from zluda_trace.tui.models.code import Listing, text_listing
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.widgets.listing_view import ListingView


class SourceView(ListingView):
    """It is in sight only for an instruction that has line information."""

    def __init__(self) -> None:
        super().__init__()
        self.display = False
        self._reader = BackgroundTask(self)
        self._shown: tuple[SourceFiles, list[SourceLine]] | None = None
        self._depth = 0

    def follow(self, files: SourceFiles, frames: list[SourceLine]) -> None:
        """`frames` are innermost first. It shows the first whose file is found."""
        self.display = bool(frames)
        if frames and self._shown != (files, frames):
            self._shown = files, frames
            self._read(0)

    def next_frame(self) -> None:
        self._read(self._depth + 1)

    def _read(self, first: int) -> None:
        if not self._shown:
            return
        files, frames = self._shown

        def read(_: Progress) -> tuple[int, Listing | str]:
            depths = [(first + n) % len(frames) for n in range(len(frames))]
            for depth in depths:
                try:
                    if (text := files.text(frames[depth].file)) is not None:
                        return depth, text_listing(text)
                except ReplayError as error:
                    return depth, str(error)
            return depths[0], "Not found: give --source FOLDER."

        self._reader.ask(read, lambda found: self._draw(frames, *found))

    def _draw(self, frames: list[SourceLine], depth: int, listing: Listing | str) -> None:
        self._depth = depth
        places = [f"{PureWindowsPath(file).name}:{line}" for file, line in frames]
        places[depth] = f"[{places[depth]}]" if len(places) > 1 else places[depth]
        title, (file, line) = " inlined at ".join(places), frames[depth]
        if isinstance(listing, str):
            self.say(title, listing)
        elif line > len(listing.lines):
            self.say(title, "The file that was found is shorter: it is not the one that was compiled.")
        else:
            self.show(title, listing, "python" if file.endswith(".py") else "cuda", frozenset([line - 1]))
