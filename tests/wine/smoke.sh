#!/usr/bin/env bash
# Replays the demo with Python for Windows under Wine, and holds it to Linux's verdicts. It needs .venv, wine and
# micromamba. Its one argument is an empty folder to work in.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(realpath "$1")
linux=$PWD/.venv/bin

CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$work/python" --platform win-64 \
    --override-channels --channel conda-forge python=3.12
# Later Typers need a DLL that Wine 8 lacks. Pip takes its markers from Linux, so it would bring Frida.
sed -nE '/^dependencies/,/^]/s/^ +"([^";]+).*/\1/p' pyproject.toml | grep -Ev '^(frida|ziglang)' > "$work/needs.txt"
"$linux/pip" install --quiet --no-compile --disable-pip-version-check --target "$work/site" --platform win_amd64 \
    --python-version 3.12 --only-binary :all: --requirement "$work/needs.txt" 'typer==0.16.*' 'click==8.2.*' colorama
ln -s "$PWD/tests/typing/zluda_trace" "$work/site/"
cp -r .venv/lib/python*/site-packages/zluda_trace-*.dist-info "$work/site/"

# Wine 8's own C runtime lacks what NumPy calls, and its WMI crashes Python.
export WINEDLLOVERRIDES='ucrtbase=n,b;wbemprox,mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
export WINEPREFIX=${WINEPREFIX:-$work/prefix} WINEDEBUG=-all WINEPATH="Z:$work/python/Library/bin" OPENBLAS_NUM_THREADS=1
export LINUX_ZIG=$("$linux/python" -c 'import ziglang; print(*ziglang.__path__)')/zig
trap 'wineserver -k || true' EXIT
winecfg -v win10

windows() {  # Python cannot start under Wine if one of its streams is a file.
    true | CC="Z:$work/python/python.exe Z:$PWD/tests/wine/cc.py" PYTHONPATH="Z:$work/site" \
        ZLUDA_TRACE_CACHE="Z:$work/cache" timeout 300 wine "$work/python/python.exe" -m "$@" 2>&1 | tee "$work/said"
}

windows zluda_trace.tui.cli replay traces/demo.db --backend cpu -o "Z:$work/windows.db"
"$linux/zluda-trace" replay traces/demo.db --backend cpu -o "$work/linux.db" > "$work/expected"
diff <(grep '^ ' "$work/expected") <(grep '^ ' "$work/said")

"$linux/zluda-trace" extract traces/demo.db --call 607 --format ptx -o "$work/planted.ptx"
sed -i 's/%f8, \[%r44+4\]/%f8, [%r44]/' "$work/planted.ptx"
windows zluda_trace.tui.cli explain traces/demo.db --backend cpu --patch "Z:$work/planted.ptx"
grep -q '^PTX line 240 ' "$work/said"
