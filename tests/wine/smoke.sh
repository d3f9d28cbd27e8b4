#!/usr/bin/env bash
# Installs zluda-trace for Windows under Wine, with no compiler but Zig's, and runs smoke.py. It needs .venv, wine and
# micromamba. Its first argument is a folder to work in, which can be used again. The others go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p "$1"
work=$(realpath "$1")
shift

# Wine 8's own C runtime lacks what NumPy calls, and its WMI crashes Python.
export WINEDLLOVERRIDES='ucrtbase=n,b;wbemprox,mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
export WINEPREFIX=$work/prefix WINEDEBUG=-all WINEPATH="Z:$work/python/Library/bin" OPENBLAS_NUM_THREADS=1
export WINDOWS_PYTHON=$work/python/python.exe WINDOWS_SITE=Z:$work/site WINDOWS_CACHE=Z:$work/cache

install_python() {
    CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$work/python" --platform win-64 \
        --override-channels --channel conda-forge python=3.12
}

# Later Typers need a DLL that Wine 8 lacks. Pip takes its markers from Linux, so it would bring Frida.
install_packages() {
    sed -nE '/^dependencies/,/^]/s/^ +"([^";]+).*/\1/p' pyproject.toml | grep -v ^frida > "$work/needs.txt"
    .venv/bin/pip install --quiet --no-compile --disable-pip-version-check --target "$work/site" --platform win_amd64 \
        --python-version 3.12 --only-binary :all: --requirement "$work/needs.txt" 'typer==0.16.*' 'click==8.2.*' colorama
    ln -s "$PWD/tests/typing/zluda_trace" "$work/site/"
    cp -r .venv/lib/python*/site-packages/zluda_trace-*.dist-info "$work/site/"
    .venv/bin/python tests/wine/realign.py "$work/site/ziglang/zig.exe"
}

# Debian's Wine cannot start a process whose heap lands on an address that Windows fixes. So `setarch -R` is used.
mkdir -p "$WINEPREFIX"
trap 'wineserver -k || true' EXIT
wineserver --persistent
[ -d "$work/site" ] || install_packages &
packages=$!
[ -d "$work/python" ] || install_python
# This also starts Wine's services, which would hold the pipes of the first test open.
setarch -R winecfg -v win10 < /dev/null > /dev/null 2>&1
wait "$packages"

setarch -R .venv/bin/pytest tests/wine/smoke.py "$@"
