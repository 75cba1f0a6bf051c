#!/bin/sh
# Functions that find the host's Debian mirrors. To be sourced.

targets() {
    # shellcheck disable=SC2016 # apt expands this
    apt-get indextargets --format '$(REPO_URI)' "$@" | sed -E 's,/+$,,'
}

# The host's mirror for the archive with this label. Before the host's first `apt-get update`, only
# a suite's suffix tells which source that is.
host_mirror() {
    # shellcheck source=/dev/null
    host=$(. /etc/os-release && echo "$ID:${VERSION_CODENAME:-}")
    {
        targets 'Origin: Debian' "Label: $1"
        case $host in
        debian:?*) targets --no-release-info 'Component: main' "Release: ${host#*:}-$2" ;;
        esac
    } | while read -r uri; do
        case $uri in
        mirror+file:*) cut -f 1 "${uri#mirror+file:}" ;;
        *) echo "$uri" ;;
        esac
    done | sed -n -E 's,/+$,,; /^https?:/p' | head -n 1
}
