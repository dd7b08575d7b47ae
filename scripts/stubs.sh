#!/usr/bin/env bash
# Regenerate the committed gRPC stubs, or with --check fail if they are out of date.
# The generator sets the lowest grpcio and protobuf that the stubs accept, so it is an
# old one, and lives in an environment of its own.
set -euo pipefail
cd "$(dirname "$0")/.."

generator=.venv-stubs
[ -x "$generator/bin/python" ] || "${PYTHON:-python3}" -m venv "$generator"
"$generator/bin/python" -m pip install --quiet grpcio-tools==1.71.2

out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
package=thrust_rl_core/v1
protoc=("$generator/bin/python" -m grpc_tools.protoc -I protos)
"${protoc[@]}" --python_out="$out" --pyi_out="$out" protos/$package/*.proto
"${protoc[@]}" --grpc_python_out="$out" protos/$package/{admin,learner}.proto

if [ "${1:-}" = --check ]; then
    diff -r -x __init__.py -x __pycache__ "$out/$package" "$package" ||
        { echo "error: the stubs are out of date. Run: make stubs" >&2; exit 1; }
    echo "The stubs match the .proto files."
else
    rm -f $package/*_pb2*
    cp "$out/$package"/* $package/
fi
