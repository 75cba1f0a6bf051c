#!/bin/sh
# Runs a command with ROOT as /, in the namespaces that the caller has made. With `host`, it also
# sees this host's devices and cgroups, which sandboxes need.
# Usage: enter.sh ROOT host|plain COMMAND...
set -eu

root=$1
mode=$2
shift 2

mount --bind "$root" "$root"
cd "$root"
mount -t proc proc proc
if [ "$mode" = host ]; then
    mount --rbind /dev dev
    mount --rbind /sys sys
    ip link set lo up
fi
# The kernel refuses user namespaces in a chroot, unless that is the mount namespace's own root.
mount --no-canonicalize --move . /
chroot . "$@"
