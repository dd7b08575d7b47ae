#!/bin/sh
# Usage: restart-on-crash COMMAND...
# Run a command again whenever it fails, except with status 2: that means a wrong setting, which stays wrong.
# Docker's own restart policies cannot tell the two apart.
stopping=
trap 'stopping=1; kill "$child" 2> /dev/null' HUP INT TERM
while :; do
    "$@" &
    child=$!
    [ -z "$stopping" ] || kill "$child" # the signal came before its id was known
    wait "$child"
    status=$?
    while kill -0 "$child" 2> /dev/null; do # a signal ends a wait early
        wait "$child"
        status=$?
    done
    case $status in 0 | 2) exit "$status" ;; esac
    [ -n "$stopping" ] || sleep 1
    [ -z "$stopping" ] || exit "$status"
    echo "$1 exited with status $status. Starting it again." >&2
done
