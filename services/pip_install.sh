#!/bin/sh
# Usage: pip_install.sh VENV ARGUMENT...
# Install packages while an image is built, from where .env says.
set -euf
pip=$1/bin/pip
shift
if [ -n "${THRUST_RL_PIP_OPTIONS:-}" ]; then
    unset PIP_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX
elif [ -n "${PIP_INDEX_URL:-}${PIP_FIND_LINKS:-}${PIP_NO_INDEX:-}" ]; then
    echo "warning: pip follows PIP_INDEX_URL, PIP_FIND_LINKS or PIP_NO_INDEX, and where your shell sets those," \
        "Compose ignores .env. To rule that out, set THRUST_RL_PIP_OPTIONS in .env." >&2
fi
exec "$pip" install --no-cache-dir --disable-pip-version-check ${THRUST_RL_PIP_OPTIONS:-} "$@"
