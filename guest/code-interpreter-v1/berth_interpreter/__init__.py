"""Runs code in stateful contexts, for the routes of docs/code-interpreter.md."""
