"""What agents do all day, from local files: installing packages and committing."""

import json
from typing import NamedTuple

import pytest

from harness import Sandbox


class Workload(NamedTuple):
    files: dict[str, str]
    work: str
    check: str
    wanted: str


# Like many real ones, it adds a user, gives files away, sets a set-id bit and replaces a file of
# the template.
APT = Workload(
    {
        "greeter/DEBIAN/control": "Package: greeter\nVersion: 1.0\nArchitecture: all\n"
        "Maintainer: Tester <tester@example.com>\nDepends: bash\nReplaces: base-files\n"
        "Description: says hello\n",
        "greeter/DEBIAN/postinst": "#!/bin/sh\nset -e\nuseradd --system greeter\n"
        "install -d -o greeter -g nogroup /var/lib/greeter\n"
        "install -o greeter -m 4755 /usr/bin/id /usr/bin/greeter-id\n",
        "greeter/usr/bin/greet": "#!/bin/sh\necho hello\n",
        "greeter/usr/share/base-files/motd": "replaced\n",
    },
    """
    chmod 755 greeter/DEBIAN/postinst greeter/usr/bin/greet
    dpkg-deb --root-owner-group --build greeter x.deb
    sudo apt install -y ./x.deb
    """,
    """
    greet; greeter-id -un; stat -c %U:%G /var/lib/greeter; cat /usr/share/base-files/motd
    dpkg-query -W -f '${db:Status-Status}' greeter
    """,
    "hello greeter greeter:nogroup replaced installed",
)

PIP = Workload(
    {
        "doubler/setup.py": "from setuptools import Extension, setup\n"
        'setup(name="doubler", version="1.0", ext_modules=[Extension("doubler", ["doubler.c"])])\n',
        "doubler/doubler.c": """
#include <Python.h>
static PyObject *twice(PyObject *self, PyObject *number) { return PyNumber_Add(number, number); }
static PyMethodDef methods[] = { { "twice", twice, METH_O }, { NULL } };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, "doubler", NULL, -1, methods };
PyMODINIT_FUNC PyInit_doubler(void) { return PyModule_Create(&module); }
""",
    },
    # An isolated build would download setuptools.
    "pip install --no-index --no-build-isolation ./doubler; rm -r doubler",
    "python3 -c 'import doubler; print(doubler.twice(21), doubler.__file__.rsplit(\".\")[-1])'",
    "42 so",
)

NPM = Workload(
    {
        "package/package.json": json.dumps(
            {
                "name": "shouter",
                "version": "1.0.0",
                "bin": {"shout": "shout.js"},
                "scripts": {"postinstall": "echo built > built.txt"},
            }
        ),
        "package/index.js": "module.exports = (text) => text.toUpperCase();\n",
        "package/shout.js": '#!/usr/bin/env node\nconsole.log(require("shouter")("hello"));\n',
        "app/package.json": '{"name": "app", "version": "1.0.0"}',
    },
    "tar czf shouter.tgz package; rm -r package; cd app; npm install --offline ../shouter.tgz",
    """
    cd app; node_modules/.bin/shout; cat node_modules/shouter/built.txt
    grep -c '"shouter":' package.json
    """,
    "HELLO built 1",
)

GIT = Workload(
    {"project/notes.txt": "first\n"},
    """
    git config --global user.name Tester; git config --global user.email tester@example.com
    cd project; git init -q; git add .; git commit -m one
    echo second >> notes.txt; git commit -am two; git gc -q
    """,
    "cd project; git fsck --strict; git status -s; git log --format=%s; git show HEAD:notes.txt",
    "two one first second",
)

WORKLOADS = {"apt": APT, "pip": PIP, "npm": NPM, "git": GIT}


def write_file(sandbox: Sandbox, path: str, text: str) -> None:
    sandbox.output(["sh", "-ec", 'mkdir -p "${0%/*}"; printf %s "$1" > "$0"', path, text])


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_it_works_and_its_result_outlasts_a_stop(sandbox, workload):
    for path, text in workload.files.items():
        write_file(sandbox, path, text)
    sandbox.output(["sh", "-ec", workload.work])
    assert sandbox.output(["sh", "-ec", workload.check]).split() == workload.wanted.split()

    sandbox.action("stop")
    sandbox.action("start")
    assert sandbox.output(["sh", "-ec", workload.check]).split() == workload.wanted.split()
