#!/bin/sh
# Runs inside the new root, after seed's.
set -eu

package=/usr/lib/python3/dist-packages/berth_interpreter
chmod -R u=rwX,go=rX $package
python3 -m compileall -q $package

cat >/usr/local/bin/berth-interpreter <<'END'
#!/bin/sh
[ "$(id -u)" = 0 ] || exec sudo --preserve-env --set-home "$0"
exec python3 -P -m berth_interpreter
END
chmod 755 /usr/local/bin/berth-interpreter

# The start command that templates written for E2B name.
mkdir /root/.jupyter
ln -s /usr/local/bin/berth-interpreter /root/.jupyter/start-up.sh

# Code runs as root, and must find what the user's pip and npm install.
mkdir -p /usr/local/lib/node_modules
chown -R user:user /usr/local

# This builds the cache of fonts.
HOME=/root python3 -c 'import matplotlib.pyplot'
