#!/bin/sh
# Makes ./image.erofs: seed, with the interpreter and what it offers.
set -eu

# shellcheck disable=SC2016 # mmdebstrap passes the root as $1
exec sh guest/seed/build.sh \
    --include=python3-ipython,python3-matplotlib,python3-matplotlib-inline,python3-numpy \
    --include=python3-pandas,python3-pil,python3-scipy,python3-seaborn \
    --include=python3-bs4,python3-jinja2,python3-openpyxl,python3-requests \
    --include=esbuild,node-acorn \
    --customize-hook='cp -r /tmp/guest/code-interpreter-v1/berth_interpreter "$1"/usr/lib/python3/dist-packages/' \
    --customize-hook='chroot "$1" sh -s </tmp/guest/code-interpreter-v1/customize.sh'
