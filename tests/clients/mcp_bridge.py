"""The official MCP SDK, in its own environment, driven by tests/e2e/test_mcp.py.

    mcp_bridge.py MODE PROGRAM [ARGUMENT...]

Prints what it has negotiated, and then the result of each call that it reads. All are JSON lines.
"""

import json
import os
import sys

import anyio
import jsonschema
from mcp import Client, StdioServerParameters


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode, program, *arguments):
    server = StdioServerParameters(command=program, args=list(arguments), env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        for tool in tools.values():
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        opening = {
            "version": client.protocol_version,
            "instructions": client.instructions,
            "tools": {name: plain(tool) for name, tool in tools.items()},
        }
        print(json.dumps(opening), flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            call = json.loads(line)
            jsonschema.validate(call["arguments"], tools[call["name"]].input_schema)
            result = await client.call_tool(call["name"], call["arguments"])
            print(json.dumps(plain(result)), flush=True)


anyio.run(main, *sys.argv[1:])
