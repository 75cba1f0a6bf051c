"""`make install` and the package, in roots without systemd."""

import re
import shutil

from . import roots
from .conftest import CLONE, Build, clone_into
from .roots import APT_INSTALL


def test_a_new_commit_compiles_one_file(build: Build):
    assert re.findall(r"Compiling C object \S*/(\S+)", build.upgrade_log) == [
        "meson-generated_.._revision.c.o"
    ]
    assert build.upgrade.version != build.package.version


def test_make_install_needs_nothing_of_the_clone(build: Build):
    root = build.workstation
    assert root.run("berth --version") == build.package.version
    assert root.run("stat -c '%G %a' /etc/berth/berth.conf") == "berth 640\n"
    roots.run_first_sandbox(root)


def test_destdir_gets_every_file_and_uninstall_removes_them(build: Build):
    root = build.workstation
    clone_into(root)
    make = f"make -C {CLONE} PREFIX=/opt/berth DESTDIR=/tmp/stage"
    root.run(f"rm -rf /tmp/stage; {make} install; test ! -e /opt/berth")
    unit = root / "/tmp/stage/usr/local/lib/systemd/system/berth.service"
    assert "ExecStart=/opt/berth/bin/berth serve" in unit.read_text()

    settings = root / "/tmp/stage/etc/berth/berth.conf"
    settings.write_text("pool = 7\n")
    root.run(f"{make} install; {make} uninstall")
    assert root.run("find /tmp/stage -type f") == "/tmp/stage/etc/berth/berth.conf\n"
    assert settings.read_text() == "pool = 7\n"


def test_the_package_runs_a_first_sandbox_in_a_clean_root(build: Build, scratch):
    root = roots.clean_root(build.workstation.suite).copy_to(scratch / "clean")
    try:
        shutil.copy(build.package.path, root / "/tmp/berth.deb")
        root.run("apt-get update")
        if root.suite == "bookworm":
            refusal = root.run(f"{APT_INSTALL} /tmp/berth.deb", status=100)
            assert "qemu-system-x86 (>= 1:8.2)" in refusal
        root.offer_qemu()
        root.run(f"{APT_INSTALL} /tmp/berth.deb")
        assert root.run("berth --version; dpkg --verify berth") == build.package.version
        roots.run_first_sandbox(root)
        check_manual_and_completions(root)
    finally:
        shutil.rmtree(root.path)


def check_manual_and_completions(root: roots.Root) -> None:
    root.run(f"{APT_INSTALL} bash-completion fish man-db zsh")
    page = root.run("MANWIDTH=200 man --warnings berth")
    assert "warning:" not in page
    for command in re.findall(r"^  ([a-z -]+?) +[A-Z]", root.run("berth --help"), re.MULTILINE):
        assert f"berth {command}" in page
        flags = re.findall(r"^  (--[a-z0-9-]+)", root.run(f"berth {command} -h"), re.MULTILINE)
        assert [flag for flag in flags if flag not in page] == []

    bash = ". /usr/share/bash-completion/bash_completion; _completion_loader berth; complete -p"
    assert "complete -F _berth berth" in root.run(f"bash -c '{bash}'")
    assert root.run("zsh -c 'autoload compinit; compinit -D; echo $_comps[berth]'") == "_berth\n"
    assert root.run("fish -c 'complete -C \"berth susp\"'") == "suspend\n"
