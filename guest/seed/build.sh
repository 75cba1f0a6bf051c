#!/bin/sh
# Makes ./image.erofs. A recipe that extends this one adds its own options for mmdebstrap.
set -eu

# shellcheck disable=SC2016 # mmdebstrap passes the root as $1
sh guest/bootstrap.sh trixie --variant=minbase \
    --include=bash,ca-certificates,curl,git,nano,openssh-client,sudo \
    --include=python3,python3-dev,python3-pip,python3-setuptools,python3-venv,python-is-python3 \
    --include=nodejs,npm,build-essential \
    --include=file,iproute2,less,netbase,procps,tzdata,unzip,xz-utils \
    --dpkgopt=force-unsafe-io \
    --customize-hook='chroot "$1" sh -s </tmp/guest/seed/customize.sh' "$@"

# What mmdebstrap took from the host or was told about it.
rm -rf root/etc/apt/sources.list root/etc/apt/sources.list.d/* root/etc/apt/apt.conf.d/*mmdebstrap \
    root/etc/dpkg/dpkg.cfg.d/*mmdebstrap root/etc/resolv.conf root/etc/hostname \
    root/etc/machine-id root/var/lib/dbus/machine-id root/var/lib/apt/lists/* \
    root/var/cache/debconf/*-old root/var/lib/dpkg/*-old root/var/log/apt/* root/var/log/*.log
cp debian.sources root/etc/apt/sources.list.d/
: >root/etc/resolv.conf
echo sandbox >root/etc/hostname

# Not compressed, because an emulated guest would pay for that on every read. Python trusts a .pyc
# file only while its source keeps its modification time.
echo 'I: packing the image'
mkfs.erofs --quiet --preserve-mtime image.erofs root
