"""An MCP server written without the SDK, which offers whatever schemas it is given."""

import json
import sys

# It speaks the protocol itself, as the SDK would not send all of these.
RAW_SERVER = """
import json, os, sys

def answer(request, tools):
    params = request.get("params", {})
    if request["method"] == "initialize":
        info = {"name": "raw", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if request["method"] == "tools/list":
        return {"tools": tools}
    if request["method"] == "tools/call":
        args = params.get("arguments", {})
        said = {"tool": params["name"], "args": args, "env": os.getenv("SEEN"), "cwd": os.getcwd()}
        return args.get("reply") or {"content": [{"type": "text", "text": json.dumps(said)}]}

def respond(request, tools):
    result = answer(request, tools)
    body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(respond(request, json.load(open(sys.argv[1]))), flush=True)
"""


def of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def serving(space, tools, file="tools.json", **keys):
    if not isinstance(tools, dict):
        tools = {name: {"type": "object"} for name in tools}
    output = {"outputSchema": of(name={"type": "string", "pattern": r"\p{L}"})}
    listed = [{"name": name, "inputSchema": schema, **output} for name, schema in tools.items()]
    words = [str(space.write("raw.py", RAW_SERVER)), str(space.write(file, json.dumps(listed)))]
    return {"command": sys.executable, "args": words} | keys
