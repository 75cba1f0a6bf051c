#!/bin/sh
# Asks pip, npm and apt where they get their packages. It follows mirrors.sh, in one shell.
# Usage: registries.sh host [MIRROR], or registries.sh template inside that one's root.
# Prints lines of: TOOL default|site ROLE URL

ask_pip() {
    python3 -B -c '
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI

options = create_command("install").parse_args([])[0]
if options.index_url.rstrip("/") == PyPI.simple_url.rstrip("/"):
    print("pip default index", options.index_url)
    print("pip default files https://" + PyPI.file_storage_domain)
else:
    print("pip site index", options.index_url)
for url in options.extra_index_urls:
    print("pip site extra", url)
for host in options.trusted_hosts:
    print("pip site trusted", "http://" + host)
'
}

ask_npm() {
    set -- config get registry --no-update-notifier --logs-max=0
    configured=$(npm "$@") || return
    built_in=$(env -i PATH="$PATH" npm "$@" --userconfig=/nonexistent/user \
        --globalconfig=/nonexistent/global)
    if [ "$configured" = "$built_in" ]; then
        echo "npm default index $configured"
    else
        echo "npm site index $configured"
    fi
}

cd /
ask_pip 2>/dev/null &
ask_npm 2>/dev/null
wait
if [ "$1" = template ]; then
    sed -n 's/^URIs: \(.*-security\)$/apt default security \1/p; t; s/^URIs: /apt default index /p' \
        /etc/apt/sources.list.d/debian.sources
elif [ -n "${2:-}" ]; then
    echo "apt site index $2"
else
    host_mirror Debian updates 2>/dev/null | sed 's/^/apt site index /'
    host_mirror Debian-Security security 2>/dev/null | sed 's/^/apt site security /'
fi
