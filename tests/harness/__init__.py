"""Runs real Berth servers and talks to them, for the tests and the benchmarks. Needs root."""

from harness.client import Client, Json, Response, new_key
from harness.isolation import isolate
from harness.runtimes import NO_RUNTIME_CHOSEN, can, runtime
from harness.sandbox import Command, Sandbox
from harness.server import Server, berth_binary, cache_dir, clean_environment, run_berth
from harness.stream import Event, EventStream, Result
from harness.wait import TIMEOUT, scaled, scaled_duration, wait_until
from harness.websocket import SessionSocket, open_websocket

__all__ = [
    "NO_RUNTIME_CHOSEN",
    "TIMEOUT",
    "Client",
    "Command",
    "Event",
    "EventStream",
    "Json",
    "Response",
    "Result",
    "Sandbox",
    "Server",
    "SessionSocket",
    "berth_binary",
    "cache_dir",
    "can",
    "clean_environment",
    "isolate",
    "new_key",
    "open_websocket",
    "run_berth",
    "runtime",
    "scaled",
    "scaled_duration",
    "wait_until",
]
