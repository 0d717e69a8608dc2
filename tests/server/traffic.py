"""Requests of every kind for the soak, each made from a seed."""

import base64
import json
import random
import struct
import zlib

WORDS = "the a river stone light under went she of small and to house green slowly never, bird. Why? über 水"
CHAT, TEXT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
# These differ from run to run, or say how much was cached.
VOLATILE = {"id", "item_id", "call_id", "created", "created_at", "completed_at", "sequence_number", "usage"}
VOLATILE |= {"total_duration"}


def words(rng, most):
    return " ".join(rng.choices(WORDS.split(), k=rng.randint(1, most)))


def png_uri(rng):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    width, height = rng.randint(20, 90), rng.randint(20, 90)
    rows = b"".join(b"\0" + rng.randbytes(3 * width) for _ in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(png).decode()


def conversation(rng):
    """One of a few system prompts, some turns of one of a few chats, and a new question."""
    story = random.Random(rng.randrange(24))
    system = words(random.Random(story.randrange(4)), 40)
    roles = ["user", "assistant"] * rng.randint(0, 3)
    turns = [{"role": role, "content": words(story, 10)} for role in roles]
    return system, [*turns, {"role": "user", "content": words(rng, 10)}]


def schema(rng):
    name = f"field_{rng.randrange(10**9)}"
    properties = {name: {"type": "integer", "maximum": rng.randrange(1000)}, "ok": {"type": "boolean"}}
    return {"type": "object", "properties": properties, "required": [name], "additionalProperties": False}


def greedy_request(seed, images):
    """A path and a body."""
    rng = random.Random(seed)
    system, turns = conversation(rng)
    messages = [{"role": "system", "content": system}, *turns]
    tokens = rng.choice([1, 4, 12, 30, 80, 200])
    body = {"temperature": 0, "stream": rng.random() < 0.5}
    if rng.random() < 0.2:
        body["repetition_penalty"] = 1.2
    kind = rng.choice(["chat", "chat", "text", "copies", "messages", "responses", "schema", "tool", "image"])
    if kind == "messages":
        return MESSAGES, body | {"system": system, "messages": turns, "max_tokens": tokens}
    if kind == "responses":
        return RESPONSES, body | {"instructions": system, "input": turns, "max_output_tokens": tokens}
    body |= {"max_tokens": tokens, "ignore_eos": rng.random() < 0.7}
    if kind == "text":
        return TEXT, body | {"prompt": system + words(rng, 60), "logprobs": 1, "echo": rng.random() < 0.3}
    if kind == "copies":
        return TEXT, body | {"prompt": words(rng, 5) * 6, "n": 3, "stream": False, "stop": ["e t", "zz"]}
    if kind == "schema":
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema(rng)}}
        body |= {"response_format": form, "ignore_eos": False}
    if kind == "tool":
        tool = {"type": "function", "function": {"name": "note", "parameters": schema(rng), "strict": True}}
        body |= {"tools": [tool], "tool_choice": "required", "ignore_eos": False}
        messages = turns[-1:]
    if kind == "image" and images:
        picture = {"type": "image_url", "image_url": {"url": png_uri(rng)}}
        messages[-1]["content"] = [picture, {"type": "text", "text": words(rng, 5)}]
    return CHAT, body | {"messages": messages, "logprobs": kind == "chat"}


def request_for(model, task, seed, images):
    """A path and a body whose reply is the same in every run, for a model with this task."""
    rng = random.Random(seed)
    texts = [words(rng, 60) for _ in range(rng.choice([1, 3, 40]))]
    if task == "embed":
        path, body = rng.choice(["/v1/embeddings", "/api/embed"]), {"input": texts, "truncate": True}
    elif task == "rerank":
        path, body = "/v1/rerank", {"query": words(rng, 6), "documents": texts, "truncate": True}
    else:
        path, body = greedy_request(seed, images)
    return path, body | {"model": model}


def wire(path, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: soak\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def malformed_request(rng, model, context):
    """The bytes of a request that must get a 4xx."""
    path, body = request_for(model, "generate", rng.random(), images=False)
    named = {"model": model}
    text = json.dumps(body).encode()
    bad_image = [{"type": "image_url", "image_url": {"url": png_uri(rng)[:150]}}]
    bad_schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": "#/nowhere"}}}
    head = f"POST {path} HTTP/1.1\r\nHost: soak\r\n".encode()
    return rng.choice(
        [
            wire(path, text[: rng.randrange(len(text))]),
            wire(path, text.replace(b'"', b'"\xff', 1)),
            wire(path, rng.randbytes(300)),
            wire(path, b"[" * 5000),
            wire(path, body | {"temperature": rng.choice(["hot", -1, [], {}])}),
            wire(path, body | {rng.choice(["temprature", "guided_grammar"]): 1}),
            wire(f"/v1/{rng.random()}", body),
            wire(TEXT, named | {"prompt": [1] * (context + 1)}),
            wire(TEXT, named | {"prompt": [1, rng.choice([-1, 2**31, 10**8])]}),
            wire(CHAT, named | {"messages": [{"role": "user", "content": bad_image}]}),
            wire(
                CHAT, named | {"messages": [{"role": "user", "content": "Hi"}], "response_format": bad_schema}
            ),
            head + b"Content-Length: 99999999999\r\n\r\n",
            head + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
            b"\x16\x03\x01 not HTTP\r\n\r\n",
        ]
    )


def canonical(data):
    """All of a response that must be the same in every run: texts, calls, logprobs and endings."""

    def parse(text):
        return json.loads(text, object_hook=lambda item: {k: v for k, v in item.items() if k not in VOLATILE})

    if data.startswith(b"{"):
        return [parse(data)]
    lines = [line[6:] for line in data.split(b"\n") if line.startswith(b"data: {")]
    return [event for event in map(parse, lines) if event.get("type") not in ("ping", "response.in_progress")]
