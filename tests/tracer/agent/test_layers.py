"""No layer of the agent includes or calls a higher one."""

import shutil
import subprocess
from pathlib import Path

from zluda_trace.common.system import compiler
from zluda_trace.tracer import agent

LAYERS = ["agent", "channel", "tables", "capture", "handlers", "hooks"]


def home(file):
    return file.parents[file.parent.name == "linux"]


def rank(file):
    return LAYERS.index(home(file).name)


def symbols(path, *which):
    return subprocess.check_output(["nm", "--format=just-symbols", *which, path], text=True).split()


def violations(folder, scratch):
    sources = [file for file in sorted(folder.rglob("*.[cS]")) if file.parent.name != "windows"]
    includes = [folder, agent.FOLDER.parent / "api", compiler.FOLDER, compiler.FOLDER.parent]
    flags = ["-c", "-MMD", "-D_GNU_SOURCE", *(f"-I{include}" for include in includes)]
    objects = {source: scratch / f"{source.parent.name}-{source.stem}.o" for source in sources}
    for source, built in objects.items():  # in its own folder, where its PTX is
        subprocess.run(["cc", *flags, source, "-o", built], cwd=source.parent, check=True)
    homes = {name: source for source in sources for name in symbols(objects[source], "-g", "--defined-only")}
    for source, built in objects.items():
        for word in built.with_suffix(".d").read_text().split()[1:]:
            header = (source.parent / word).resolve()
            if header.is_relative_to(folder) and header.suffix == ".h" and header.parent != home(source):
                is_public = header.parent == folder or header.stem == header.parent.name
                if rank(header) > rank(source) or not is_public:
                    yield f"{source.name} includes {header.relative_to(folder)}"
        for name in symbols(built, "--undefined-only"):
            if name in homes and rank(homes[name]) > rank(source):
                yield f"{source.name} uses {name}"


def test_only_the_planted_violations_are_found(tmp_path):
    folder = Path(shutil.copytree(agent.FOLDER, tmp_path.resolve() / "agent"))
    (folder / "channel" / "planted.c").write_text('#include "hooks/hooks.h"\n')
    (folder / "tables" / "planted.c").write_text("void dispatch(void); void up(void) { dispatch(); }\n")
    (folder / "hooks" / "planted.c").write_text('#include "capture/internal.h"\n')
    assert sorted(violations(folder, tmp_path)) == [
        "planted.c includes capture/internal.h",
        "planted.c includes hooks/hooks.h",
        "planted.c uses dispatch",
    ]
