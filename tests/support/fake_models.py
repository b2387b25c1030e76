"""A local stand-in for the Anthropic and OpenAI APIs, which rejects what they are known to reject.

A test scripts the model's turns. A turn is text, or a list of (tool name, arguments) calls.
"""

import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
NATIVE_WORDS = ('"defer_loading"', '"tool_reference"', '"tool_search', '"namespace"')
IDS = itertools.count()


class RejectedError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise RejectedError(message)


class FakeModel:
    def __init__(self):
        self.url = ""
        self.script = []
        self.requests = []
        self.rejections = []
        # The status with which a gateway refuses native deferral, if there is such a gateway.
        self.gateway_status = None

    def respond(self, path, body):
        self.requests.append(body)
        if self.gateway_status and any(word in json.dumps(body) for word in NATIVE_WORDS):
            return self.reject(self.gateway_status, "Extra inputs are not permitted")
        check, reply = APIS[path]
        try:
            callable_tools = check(body)
            turn = self.script.pop(0)
            if isinstance(turn, int):
                return self.reject(turn, "prompt is too long")
            for name, _ in [] if isinstance(turn, str) else turn:
                require(name in callable_tools, f"the script calls {name}, which is not loaded")
        except RejectedError as error:
            return self.reject(400, str(error))
        return 200, reply(turn, callable_tools)

    def reject(self, status, message):
        self.rejections.append(message)
        return status, {"error": {"type": "invalid_request_error", "message": message}}


@contextmanager
def fake_model():
    model = FakeModel()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = model.respond(self.path, body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        model.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield model
        finally:
            server.shutdown()


def check_definitions(tools, schema_key, keys):
    names = [tool["name"] for tool in tools]
    require(len(set(names)) == len(names), "tool names must be unique")
    for tool in tools:
        require(NAME.fullmatch(tool["name"]), f"bad tool name {tool['name']}")
        require(set(tool) <= {"name", "description", schema_key, *keys}, f"extra keys in {tool}")
        schema = tool[schema_key]
        require(schema.get("type") == "object" and "properties" in schema, "not an object schema")
        require(not {"anyOf", "oneOf", "allOf", "enum", "const", "not"} & set(schema), "bad root")
        for part in schema["properties"].values():
            require(part.get("type") != "array" or "items" in part, "array schema missing items")


def check_anthropic(body):
    tools = body.get("tools", [])
    custom = [tool for tool in tools if tool.get("type", "custom") == "custom"]
    check_definitions(custom, "input_schema", {"type", "defer_loading", "cache_control", "strict"})
    for tool in custom:
        require(all(map(PROPERTY.fullmatch, tool["input_schema"]["properties"])), "bad property")
        require(not (tool.get("defer_loading") and "cache_control" in tool), "deferred and cached")
    loaded = {tool["name"] for tool in tools if not tool.get("defer_loading")}
    require(loaded or not tools, "at least one tool must have defer_loading=false")
    unanswered = []
    for message in body["messages"]:
        require(message["content"], "a message must have content")
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [block for block in blocks if block["type"] == "tool_result"]
        require(blocks[: len(results)] == results, "tool_result blocks must come first")
        require([r["tool_use_id"] for r in results] == unanswered, "each tool_use needs a result")
        for result in results:
            loaded |= check_anthropic_result(result, {tool["name"] for tool in tools})
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
    require(not unanswered, "each tool_use needs a result")
    return loaded


def check_anthropic_result(result, defined):
    content = result["content"]
    require(content, "a tool_result must have content")
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
    names = [block["tool_name"] for block in blocks if block["type"] == "tool_reference"]
    require(len(names) in (0, len(blocks)), "tool_reference blocks must stand alone")
    require(set(names) <= defined, f"a tool_reference in {names} has no definition")
    for block in blocks:
        require(block["type"] != "text" or block["text"].strip(), "text must not be blank")
        require(block["type"] == "text" or not result.get("is_error"), "an error must be text")
    return set(names)


def anthropic_reply(turn, callable_tools):
    if isinstance(turn, str):
        content, stop = [{"type": "text", "text": turn}], "end_turn"
    else:
        stop = "tool_use"
        content = [
            {"type": "tool_use", "id": f"toolu_{next(IDS)}", "name": name, "input": arguments}
            for name, arguments in turn
        ]
    return {"id": "m", "type": "message", "role": "assistant", "content": content} | {
        "stop_reason": stop
    }


def check_responses(body):
    """Each callable tool, and whether it was declared, found by a search, or is the search."""
    tools = body.get("tools", [])
    functions = [tool for tool in tools if tool["type"] == "function"]
    check_definitions(functions, "parameters", {"type", "strict"})
    require(all(tool["strict"] is False for tool in functions), "schemas are not strict")
    loaded = {tool["name"]: "declared" for tool in functions}
    for tool in tools:
        if tool["type"] == "tool_search":
            require(tool["execution"] == "client" and tool["parameters"], "bad tool_search")
            loaded["ToolSearch"] = "search"
    unanswered = {}
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind in ("function_call", "tool_search_call"):
            unanswered[item["call_id"]] = kind.removesuffix("_call")
            if loaded.get(item.get("name")) == "found":
                require(item.get("namespace"), f"missing namespace for {item['name']}")
        elif kind in ("function_call_output", "tool_search_output"):
            require(kind.startswith(unanswered.pop(item["call_id"], "?")), "no call for an output")
        if kind == "tool_search_output":
            require(set(item) == {"type", "call_id", "execution", "status", "tools"}, "bad keys")
            check_definitions(item["tools"], "parameters", {"type", "strict", "defer_loading"})
            loaded = {tool["name"]: "found" for tool in item["tools"]} | loaded
    require(not unanswered, "no output for a call")
    return loaded


def responses_reply(turn, callable_tools):
    def item(name, arguments):
        call = {"id": f"item_{next(IDS)}", "call_id": f"call_{next(IDS)}", "status": "completed"}
        if callable_tools[name] == "search":
            return call | {
                "type": "tool_search_call",
                "execution": "client",
                "arguments": arguments,
            }
        call |= {"type": "function_call", "name": name, "arguments": as_json(arguments)}
        return call | {"namespace": name} if callable_tools[name] == "found" else call

    if isinstance(turn, str):
        text = {"type": "output_text", "text": turn, "annotations": []}
        output = [{"id": "m", "type": "message", "role": "assistant", "content": [text]}]
    else:
        output = [item(*call) for call in turn]
    return {"id": "r", "object": "response", "status": "completed", "output": output}


def check_chat(body):
    functions = [tool["function"] for tool in body.get("tools", [])]
    require(len(functions) <= 128, "too many tools")
    check_definitions(functions, "parameters", {"strict"})
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require(unanswered[:1] == [message["tool_call_id"]], "no call for a tool message")
            require(isinstance(message["content"], str), "a tool message must be text")
            unanswered.pop(0)
        else:
            require(not unanswered, "each tool call needs a tool message")
            unanswered = [call["id"] for call in message.get("tool_calls") or []]
    require(not unanswered, "each tool call needs a tool message")
    return {function["name"] for function in functions}


def chat_reply(turn, callable_tools):
    message = {"role": "assistant", "content": turn if isinstance(turn, str) else None}
    if not isinstance(turn, str):
        message["tool_calls"] = [
            {
                "id": f"call_{next(IDS)}",
                "type": "function",
                "function": {"name": name, "arguments": as_json(arguments)},
            }
            for name, arguments in turn
        ]
    reason = "stop" if isinstance(turn, str) else "tool_calls"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {
        "id": "c",
        "object": "chat.completion",
        "model": "fake",
        "created": 1,
        "choices": [choice],
    }


def as_json(arguments):
    """Text stands for itself, so that a script can give broken JSON."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


APIS = {
    "/v1/messages": (check_anthropic, anthropic_reply),
    "/v1/responses": (check_responses, responses_reply),
    "/v1/chat/completions": (check_chat, chat_reply),
}
