#!/bin/sh
# Chooses the mirrors, as mmdebstrap's setup hook. Usage: sources.sh SUITE ROOT
# Also writes /tmp/debian.sources, which names only Debian's own mirror, for use inside an image.
set -eu

suite=$1
root=$2
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# shellcheck source=guest/mirrors.sh
. "$(dirname "$0")/mirrors.sh"

# Prints a source line for SUITE from the first of the mirrors that has it.
optional_suite() {
    name=$1
    shift
    for url in "$@"; do
        rm -f /tmp/InRelease
        if [ -n "$url" ] && /usr/lib/apt/apt-helper -o Acquire::Retries=1 \
            download-file "$url/dists/$name/InRelease" /tmp/InRelease >/dev/null 2>&1; then
            echo "deb [signed-by=$keyring] $url $name main"
            return
        fi
    done
    echo "berth: warning: no mirror has $name, so its fixes are left out" >&2
}

stanza() {
    printf 'Types: deb\nURIs: %s\nSuites: %s\nComponents: main\nSigned-By: %s\n' "$1" "$2" $keyring
}

if [ ! -s $keyring ]; then
    echo "E: Missing key: there is no $keyring" >&2
    exit 1
fi

# mmdebstrap was given no mirror, so it has written Debian's own.
default=$(grep -rhoE 'https?://[^ ]+/debian/?( |$)' "$root"/etc/apt/sources.list* |
    sed -E 's,/? ?$,,' | head -n 1)
: "${default:?mmdebstrap named no default mirror}"
{
    stanza "$default" "$suite $suite-updates"
    echo
    stanza "$default-security" "$suite-security"
} >/tmp/debian.sources

mirror=${BERTH_MIRROR:-}
security=''
if [ -z "$mirror" ]; then
    mirror=$(host_mirror Debian updates)
    security=$(host_mirror Debian-Security security)
fi
mirror=${mirror:-$default}
mirror=${mirror%/}

rm -f "$root"/etc/apt/sources.list.d/*
{
    echo "deb [signed-by=$keyring] $mirror $suite main"
    optional_suite "$suite-updates" "$mirror"
    optional_suite "$suite-security" "$security" "$mirror-security"
} >"$root/etc/apt/sources.list"
