#!/bin/sh
# Runs a command once Firecracker is installed, in a cache that is the job's own.
# Usage: job.sh [FIRECRACKER|''] COMMAND...
set -eu

[ -z "$1" ] || build/berth runtime install fc --from "$1"
shift
exec "$@"
