#!/bin/sh
# A step of a template's build: adds the tools that E2B's helpers and readiness checks call.
set -u

missing=''
for pair in sudo:sudo curl:curl git:git ss:iproute2 pgrep:procps; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

# shellcheck disable=SC2086 # a list of names
if command -v apt-get >/dev/null; then
    apt-get -q update && DEBIAN_FRONTEND=noninteractive apt-get -q -y --no-install-recommends \
        install ca-certificates $missing
elif command -v apk >/dev/null; then
    apk add ca-certificates $missing
else
    false
fi || echo "The template goes without:$missing"
