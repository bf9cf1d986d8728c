"""A stdio server of the older MCP handshake, with no library, so it starts at once. It lists one tool to a page."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TOOLS = ["variable", "spawn", "hang", "die", "refuse"]


def call(name, arguments):
    if name == "variable":
        value = os.environ.get(arguments["name"], "unset")
        return value[::-1] if arguments.get("backwards") else value
    if name == "spawn":
        child = subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        Path("pids").write_text(f"{os.getpid()} {child.pid}")
        return "spawned"
    if name == "hang":
        time.sleep(60)
    sys.exit("the disk is full")


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "by hand", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        page = int(params.get("cursor") or 0)
        more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
        return {"result": {"tools": [{"name": TOOLS[page], "inputSchema": {"type": "object"}}], **more}}
    if method == "tools/call" and params["name"] != "refuse":
        return {"result": {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}}
    return {"error": {"code": -32601, "message": "not here"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
