#!/usr/bin/env bash
# Usage: make_base_image.sh [NAME]
# Make a Debian image with Python, for hosts that cannot pull one. Use it as THRUST_RL_BASE_IMAGE.
# It needs root, debootstrap and a Docker Engine. DEBIAN_MIRROR replaces debootstrap's own mirror.
set -euo pipefail
name=${1:-thrust-rl-base}

if [ "$(id -u)" != 0 ] || ! command -v debootstrap > /dev/null; then
    echo "error: run this as root, with debootstrap installed." >&2
    exit 1
fi
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} > /dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "$root"/usr/share/{doc,man,locale}/*
tar -C "$root" -c . | docker import \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8' - "$name"
