# shellcheck shell=sh disable=SC2034 # for the scripts that source this
# Where `make install` puts things, given the arguments PREFIX [DESTDIR].

prefix=${1%/}
destdir=${2:-}

# A unit's command line has no room for anything else.
case $prefix in
[!/]* | '' | *[!A-Za-z0-9/._+-]*)
    echo "PREFIX must be an absolute path of letters, digits and ._+-, not \"$1\"" >&2
    exit 2
    ;;
esac

program=$destdir$prefix/bin/berth
share=$destdir$prefix/share
documents=$share/doc/berth
man_page=$share/man/man1/berth.1.gz
bash_completion=$share/bash-completion/completions/berth
fish_completion=$share/fish/vendor_completions.d/berth.fish
settings=$destdir/etc/berth/berth.conf
if [ "$prefix" = /usr ]; then
    units=$destdir/usr/lib/systemd/system
    zsh_completion=$share/zsh/vendor-completions/_berth
else
    units=$destdir/usr/local/lib/systemd/system # systemd looks under no other prefix
    zsh_completion=$share/zsh/site-functions/_berth
fi

has_systemd() {
    [ -z "$destdir" ] && [ -d /run/systemd/system ]
}
