#!/bin/bash
# The kernel for bash. An order has three parts, which each end in a NUL: commands that prepare,
# assignments for this execution alone, and the code.

berth_take() {
    IFS= read -r -d '' -u 3 "$1"
}

berth_report() {
    if [ "$1" != 0 ]; then
        printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":"exit status %d"}\n' \
            "$1" "$1"
    fi
    echo '{"type":"done"}'
}

shopt -s expand_aliases
trap '' INT
berth_setup='' berth_passing='' berth_code=''
while berth_take berth_setup && berth_take berth_passing && berth_take berth_code; do
    eval "$berth_setup"
    # Sourced, so that an interrupt can return from it and what it declares stays.
    trap 'return 130 2>/dev/null' INT
    echo '{"type":"begun"}' >&3
    exec {berth_script}<<<"$berth_code"
    eval "$berth_passing source /dev/fd/$berth_script 3>&-"
    berth_status=$?
    trap '' INT
    exec {berth_script}<&-
    berth_report $berth_status >&3
done
