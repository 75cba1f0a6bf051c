#!/bin/sh
# In the emulated machine: runs each line from the second serial port as a script in base64, and
# answers with its status and its output in base64.
exec <>/dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r line; do
    bash -ec "$(echo "$line" | base64 -d)" </dev/null >/run/answer 2>&1
    echo "$? $(base64 -w 0 /run/answer)"
done
