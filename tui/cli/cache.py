from typing import Annotated

import typer

from zluda_trace.tui.cli.compile import ARCH_HELP, CodeArgument, FastFlag, KernelOption, show_results
from zluda_trace.tui.cli.output import BackendOption, JsonFlag, progress, say, say_json
from zluda_trace.tui.models.wording import size_text

app = typer.Typer(no_args_is_help=True, help="Look at, fill or empty the cache of compiled kernels.")


@app.command()
def info(as_json: JsonFlag = False) -> None:
    """Show where the cache is and how full."""
    from zluda_trace.translate.cache import KernelCache

    usage = KernelCache().usage()
    if as_json:
        say_json(
            {"path": str(usage.folder), "entries": usage.entries, "bytes": usage.size, "limit": usage.limit}
        )
    else:
        say(f"folder   {usage.folder}", f"entries  {usage.entries:,}")
        say(f"size     {size_text(usage.size)} of {size_text(usage.limit)}")


@app.command()
def warm(
    path: CodeArgument,
    backend: BackendOption = "auto",
    arch: Annotated[
        str | None, typer.Option("--arch", metavar="ARCH", help=f"In place of the back end's. {ARCH_HELP}")
    ] = None,
    kernel: KernelOption = "*",
    fast: FastFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Compile kernels now, on all cores, so that a replay, or with --fast a run, finds them ready."""
    from zluda_trace.replay.preflight.compile import warm_cache
    from zluda_trace.replay.preflight.devices import architecture, device_here

    arch = architecture(arch) if arch else device_here(backend).arch
    with progress("Compiling") as advance:
        results = warm_cache(path, arch, kernel, advance, not fast)
    show_results(results, arch, "They are in the cache.", as_json)


@app.command()
def clear(as_json: JsonFlag = False) -> None:
    """Remove every entry."""
    from zluda_trace.translate.cache import KernelCache

    removed = KernelCache().clear()
    if as_json:
        say_json({"removed": removed})
    else:
        say(f"Removed {removed:,} {'entry' if removed == 1 else 'entries'}.")
