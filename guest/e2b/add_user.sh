#!/bin/sh
# A step of a template's build: makes the user $1 unless it exists, with sudo's rights.
set -eu

if ! grep -q "^$1:" /etc/passwd 2>/dev/null; then
    id=1000
    while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group 2>/dev/null; do id=$((id + 1)); done
    shell=/bin/bash
    [ -x $shell ] || shell=/bin/sh
    mkdir -p /etc "/home/$1"
    echo "$1:x:$id:$id::/home/$1:$shell" >>/etc/passwd
    echo "$1:x:$id:" >>/etc/group
    [ ! -f /etc/shadow ] || echo "$1:*::0:99999:7:::" >>/etc/shadow
    [ ! -d /etc/skel ] || cp -R /etc/skel/. "/home/$1"
    chown -R "$id:$id" "/home/$1"
fi
if [ "$1" = user ]; then
    mkdir -p /etc/sudoers.d
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    chmod 440 /etc/sudoers.d/user
fi
