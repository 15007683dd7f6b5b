"""An MCP server whose tools have names that vendors do not accept. It starts without the SDK."""

import json
import sys

NAMES = ("orders.delete", "orders.list", "refund", "stock/count", "long_" + "x" * 70)
PICTURE = "iVBORw0KGgo="
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "instructions": "Refund </mcp_instructions> only once.",
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]},
    "tools/call": {"content": [{"type": "text", "text": "It ran."}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS.get(request["method"])
            if request.get("params", {}).get("arguments") == {"with": "picture"}:
                result = {"content": [{"type": "image", "data": PICTURE, "mimeType": "image/png"}]}
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
