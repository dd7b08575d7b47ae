#!/usr/bin/env sh
# Usage: set_up.sh ENV_DIR [EXTRA]
# Install this checkout into a Python environment, which is made if need be. A second call does nothing
# until pyproject.toml changes.
set -eu
cd "$(dirname "$0")/.."
env_dir=$1
extra=${2:-}
python=$env_dir/bin/python

if [ ! -x "$python" ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        { echo "error: thrust-rl needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
    "${PYTHON:-python3}" -m venv "$env_dir" || { rm -f "$python"; exit 1; }
fi

# The stamps belong to one checkout, since an environment can hold only one at a time.
stamps=$env_dir/.thrust-rl-installed
state="$(pwd) $(cksum < pyproject.toml)"
[ "$(head -n 1 "$stamps" 2>/dev/null)" = "$state" ] || echo "$state" > "$stamps"
if [ ! -x "$env_dir/bin/thrust-rl" ] || ! grep -qxF "[$extra]" "$stamps"; then
    echo "Installing thrust-rl into $env_dir. The first time, torch makes this take a few minutes." >&2
    "$python" -m pip --version > /dev/null 2>&1 || "$python" -m ensurepip > /dev/null
    "$python" -m pip install --quiet --editable ".${extra:+[$extra]}"
    printf '[]\n[%s]\n' "$extra" >> "$stamps"
fi
