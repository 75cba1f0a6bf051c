"""The package under systemd, on cgroup v2. The tests share a machine and a sandbox's process."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from .conftest import Build
from .machine import Machine, booted, system_disk

SETTINGS = "enable-runtime = container\ndefault-runtime = container\npool = 0\n"
# Its id and its start time.
PROCESS = "berth exec box sh -c 'cut -d \" \" -f 1,22 /proc/$(pgrep -x sleep)/stat'"
MAIN_PID = "systemctl show --property MainPID --value berth"
SANDBOXES = "/sys/fs/cgroup/system.slice/berth-sandboxes.service"


@dataclass(frozen=True)
class Service:
    machine: Machine
    process: str

    def after(self, script: str) -> None:
        """Requires a new server, with the sandbox's process still there and still limited."""
        before = self.machine.run(MAIN_PID).strip()
        self.machine.run(f"""{script}
            until [ $({MAIN_PID}) != {before} ] && systemctl is-active --quiet berth; do
                test $((++tries)) -lt 300 || {{ journalctl -n 40 -u berth; exit 1; }}
                sleep 1
            done""")
        assert self.machine.run(PROCESS) == self.process
        assert self.machine.run(f"cat {SANDBOXES}/berth-*-*/memory.max").strip().isdigit()
        assert self.machine.run("berth run -- echo new") == "new\n"


@pytest.fixture(scope="session")
def service(build: Build, scratch) -> Iterator[Service]:
    suite = build.workstation.suite
    files = {"berth.deb": build.package.path, "upgrade.deb": build.upgrade.path}
    with booted(system_disk(suite, build.package.path), files, scratch / suite) as machine:
        machine.run(f"""
            dpkg -i /mnt/berth.deb
            printf '{SETTINGS}' >>/etc/berth/berth.conf
            systemctl restart berth || {{ journalctl -n 40 -u berth; exit 1; }}
            berth create --name box
            berth exec box sh -c 'echo kept >note; sync'
            berth exec -d box sleep 86400""")
        yield Service(machine, machine.run(PROCESS))


def test_the_units_are_enabled_and_well_formed(service: Service):
    run = service.machine.run
    assert run("stat -fc %T /sys/fs/cgroup; systemctl is-enabled berth") == "cgroup2fs\nenabled\n"
    assert run("systemd-analyze verify --man=no berth.service berth-sandboxes.service") == ""


def test_the_group_may_use_the_server_and_others_may_not(service: Service):
    run = service.machine.run
    run("useradd --groups berth member; useradd stranger")
    assert "box" in run("runuser -u member -- berth ls --config /etc/berth/berth.conf")
    assert "the group berth" in run("runuser -u stranger -- berth ls", status=1)


@pytest.mark.parametrize(
    "script",
    [
        "systemctl restart berth",
        "systemctl stop berth; systemctl daemon-reload; systemctl start berth",
        f"kill -KILL $({MAIN_PID})",
        "systemctl restart berth-sandboxes || systemctl daemon-reexec; systemctl reload berth",
        "systemctl kill --kill-whom main berth-sandboxes; systemctl restart berth",
    ],
    ids=["restart", "stop", "crash", "reload", "holder"],
)
def test_sandboxes_outlive_the_server(service: Service, script: str):
    service.after(script)


def test_an_upgrade_leaves_sandboxes_running(service: Service, build: Build):
    run = service.machine.run
    # With the restart put off, the old server must start its gateway from a file that is gone.
    run(f"""
        printf '#!/bin/sh\\nexit 101\\n' | install /dev/stdin /usr/sbin/policy-rc.d
        dpkg -i /mnt/upgrade.deb
        rm /usr/sbin/policy-rc.d
        readlink /proc/$({MAIN_PID})/exe | grep deleted
        gateway=$(pgrep -u 1899999999)
        kill -KILL $gateway
        timeout 300 sh -c "until pgrep -u 1899999999 | grep -vx $gateway; do sleep 1; done" """)
    assert f"({json.loads(run('berth record box'))['revision']})" in build.package.version

    service.after("dpkg -i /mnt/upgrade.deb")
    assert f"({json.loads(run('berth record box'))['revision']})" in build.upgrade.version
    assert run("cat /etc/berth/berth.conf").endswith(SETTINGS)


def test_a_removal_keeps_the_state_and_says_so(service: Service):
    run = service.machine.run
    said = run("dpkg --remove berth")
    assert "Sandboxes still run" in said
    assert "stay in /var/lib/berth" in said
    assert run("systemctl is-active berth || true") == "inactive\n"
    run("dpkg -i /mnt/upgrade.deb; berth env --wait --timeout 5m")
    assert run(PROCESS) == service.process


def test_a_reboot_keeps_the_files_and_a_purge_the_state(service: Service):
    run = service.machine.run
    service.machine.reboot()
    run("berth env --wait --timeout 5m; berth start box")
    assert run("berth exec box cat note") == "kept\n"

    assert "Sandboxes still run" not in run("berth stop box; dpkg --purge berth")
    assert run("systemctl is-active berth-sandboxes || true") == "inactive\n"
    run("test ! -e /etc/berth; test -s /var/lib/berth/data/records.db")
    assert run("find /etc/systemd -name 'berth*'") == ""
