#!/bin/sh
# Written by opencode-opun, and found on PATH under a runner's name. It starts that runner with the options that make it
# name every test and continue after a failure. NESTED_VARIABLE is replaced by a name; see node-observer.cjs.
name=${0##*/}
program=$(
  set -f
  IFS=:
  for directory in $PATH; do
    case $directory in */opun_tests_*/bin) continue ;; esac
    [ -f "${directory:-.}/$name" ] && [ -x "${directory:-.}/$name" ] && printf %s "${directory:-.}/$name" && break
  done
)
[ -n "$program" ] || { echo "$name: not found" >&2; exit 127; }
[ -z "$NESTED_VARIABLE" ] || exec "$program" "$@"

case "$name $* " in
  "go test -C"*) export NESTED_VARIABLE=1 ;;
  "go test "*)
    export NESTED_VARIABLE=1
    shift
    set -- test -v "$@"
    ;;
  "cargo test "* | "cargo t "* | "cargo +"*" test "*)
    export NESTED_VARIABLE=1
    toolchain=
    case $1 in +*) toolchain=$1 && shift ;; esac
    subcommand=$1
    shift
    case " $* " in *" --no-fail-fast "*) ;; *) set -- --no-fail-fast "$@" ;; esac
    # The name of each target goes to stderr and its tests to stdout. One pipe keeps them in order.
    exec "$program" ${toolchain:+"$toolchain"} "$subcommand" "$@" 2>&1
    ;;
  "bun test "*) export NESTED_VARIABLE=1 ;;
  "mvn "*) set -- --fail-at-end "$@" ;;
esac
exec "$program" "$@"
