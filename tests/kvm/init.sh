#!/bin/busybox sh
# shellcheck shell=dash
# The nested host's first process. It runs /job; $checkout comes from the kernel's command line.
set -eu
: "${checkout:?}"

/bin/busybox --install -s /bin
mkdir -p /dev /proc /sys /host
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in /modules/*.ko; do
    insmod "$module"
done

mount -t ext4 -o noatime /dev/vda /host
mount -t xfs -o noatime,discard /dev/vdb /host/tmp
chmod 1777 /host/tmp
mount -t tmpfs -o mode=755 run /host/run
mkdir -p /host/var/cache/berth "/host$checkout" /host/run/lock
mount -t ext4 -o noatime /dev/vdc /host/var/cache/berth
mount -t ext4 -o noatime /dev/vdd "/host$checkout"

mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
chmod 666 /dev/net/tun
for port in /sys/class/virtio-ports/*; do
    until [ -n "$(cat "$port/name" 2>/dev/null)" ]; do sleep 0.1; done
    ln -s "${port##*/}" "/dev/$(cat "$port/name")"
done
hostname nested
ip link set lo up

# As under systemd: the root cgroup holds no process of ours, and hands its controllers down.
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup
echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/tests

cp /job /bin/busybox /host/run/
for directory in dev proc sys; do
    mount -o move /$directory /host/$directory
done
# The shell stays as the first process, to reap orphans. Another waits on the console.
exec switch_root /host /bin/sh -c '
    setsid -f bash <>/dev/ttyS0 >&0 2>&0
    (echo 0 >/sys/fs/cgroup/tests/cgroup.procs; sh /run/job; echo $? >/dev/status) </dev/null 2>&1 |
        cat >/dev/output
    exec /run/busybox poweroff -f -n'
