"""The link between the server and a guest, cut in mid-frame, loses and repeats nothing."""

import contextlib
import random
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from contract import assert_same_bytes, numbers
from link_support import copy_link_end, stopped

from harness import wait_until

FRAME_TRAILER = 0xB7
BLOCK = 20_000
WRITER = f"""
last=0
until [ -e enough ]; do
    seq $((last + 1)) $((last + {BLOCK}))
    last=$((last + {BLOCK}))
    echo $last >&2
done
exit 3
"""


def is_hung_up(end):
    poller = select.poll()
    poller.register(end, select.POLLRDHUP)
    return bool(poller.poll(0))


def cut(sender, receiver, chance, least):
    """Takes the tail from what is on its way, and ends the connection. True if there was a tail.

    Both processes stand still meanwhile, so that the receiver sees a cut and not a gap.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(stopped(receiver))
        inlet = copy_link_end(receiver)
        if not inlet or not select.select([stack.enter_context(inlet)], [], [], 0.3)[0]:
            return False
        stack.enter_context(stopped(sender))
        outlet = copy_link_end(sender)
        if not outlet:
            return False
        stack.enter_context(outlet)
        if is_hung_up(inlet):
            return False  # the last cut's remains: the sender has a new connection by now
        queued = inlet.recv(1 << 24, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        # A frame ends with its trailer, and zeros lie between frames.
        inside = [
            at for at, byte in enumerate(queued[:30_000], 1) if byte not in (0, FRAME_TRAILER)
        ]
        if len(inside) < least:
            return False
        with contextlib.suppress(BlockingIOError):
            while inlet.recv(1 << 24, socket.MSG_DONTWAIT):
                pass
        outlet.sendall(queued[: chance.choice(inside)])
        outlet.shutdown(socket.SHUT_RDWR)
        return True


def test_cuts_during_heavy_output(poolless_server):
    server, chance = poolless_server, random.Random(1)
    with ThreadPoolExecutor() as pool, server.create() as sandbox:
        (vmm,) = server.vmm_pids()
        _, stream = sandbox.start(WRITER)
        reading = pool.submit(stream.finish)
        for _ in range(40):
            wait_until(lambda: cut(vmm, server.pid, chance, 1000), "output to cut into")
        sandbox.output(["touch", "enough"])
        result = reading.result()

    last = int(result.stderr.split()[-1])
    assert (result.exit_code, result.of_type("error", "resync_required")) == (3, [])
    assert result.stderr.split() == [b"%d" % each for each in range(BLOCK, last + 1, BLOCK)]
    assert_same_bytes(result.stdout, numbers(last))


def test_cuts_while_commands_start(poolless_server):
    server, chance = poolless_server, random.Random(2)
    padding = ["p" * 50_000] * 4
    enough = False

    def run_commands():
        runs = 0
        while not enough:
            script = f'echo {runs} >>runs; printf %s "$@" | wc -c'
            assert sandbox.output(["sh", "-c", script, "sh", *padding]) == "200000"
            runs += 1
        return runs

    with ThreadPoolExecutor() as pool, server.create() as sandbox:
        (vmm,) = server.vmm_pids()
        running = pool.submit(run_commands)
        try:
            for _ in range(10):
                wait_until(
                    lambda: running.done() or cut(server.pid, vmm, chance, 1000), "a request"
                )
        finally:
            enough = True
        runs = running.result()
        assert sandbox.output(["cat", "runs"]).split() == [str(run) for run in range(runs)]
