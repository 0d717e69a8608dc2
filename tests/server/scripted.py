"""A checkpoint that reasons, speaks and calls two tools, in the same words whatever it is asked.

Its layer is all zeros, so each token depends only on the one before. The pieces of the script are tokens.
"""

import json
import struct

from serving import FIXTURES

REASONING, TEXT = "They ask about the sky.", "I will look."
CALLS = [("weather", {"city": "Paris"}), ("clock", {"zone": "UTC"})]
SCRIPT = [
    *("<think>", "They ask", " about the", " sky.", "</think>", "I will", " look.", "<tool_call>"),
    *('\n{"name": "weather", "arguments": {"city": "', "Par", 'is"}}\n'),
    '</tool_call>\n<tool_call>\n{"name": "clock", "arguments": {"zone": "UTC"}}\n',
    "</tool_call>",
]
INSIDE_THE_CALL = SCRIPT.index("Par") + 1  # As `max_tokens`.
FIRST_PIECE, END = 512, 502


def schema_of(name, *values):
    properties = {name: {"type": "string", "enum": list(values)}}
    return {"type": "object", "properties": properties, "required": [name], "additionalProperties": False}


# Neither is in alphabetical order, so that sorting would show.
SCHEMAS = {"weather": schema_of("city", "Paris", "Oslo"), "clock": schema_of("zone", "UTC", "CET")}
ANSWER = {
    "type": "object",
    "properties": {"warm": {"type": "boolean"}, "degrees": {"type": "integer", "minimum": 0, "maximum": 9}},
    "required": ["warm", "degrees"],
    "additionalProperties": False,
}
CHAT_TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"The {name}.", "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
RESPONSES_TOOLS = [{"type": "function", **tool["function"]} for tool in CHAT_TOOLS]
MESSAGES_TOOLS = [
    {"name": name, "description": f"The {name}.", "input_schema": schema} for name, schema in SCHEMAS.items()
]

# It allows one system message, at the start. A prompt with the word MIRROR comes back as an error.
TEMPLATE = r"""
{%- set prompt -%}
  {%- if tools -%}
    {{- '<|im_start|>tools\n' + tools | tojson + '\nCall one in <tool_call></tool_call>.<|im_end|>\n' -}}
  {%- endif -%}
  {%- for message in messages -%}
    {%- if message.role not in ['user', 'assistant', 'tool'] + (['system'] if loop.first else []) -%}
      {{- raise_exception('The role ' + message.role + ' cannot stand here.') -}}
    {%- endif -%}
    {{- '<|im_start|>' + message.role + '\n' -}}
    {{- '<think>' + message.reasoning_content + '</think>' if message.reasoning_content -}}
    {{- message.content -}}
    {%- for call in message.tool_calls or [] -%}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
      {{- call.function.arguments | tojson + '}\n</tool_call>' -}}
    {%- endfor -%}
    {{- '<|im_end|>\n' -}}
  {%- endfor -%}
  {%- if add_generation_prompt -%}
    {{- '<|im_start|>assistant\n' -}}
    {%- if enable_thinking is false -%}{{- '<think></think>' -}}{%- endif -%}
    {%- if prompt_thinks -%}{{- '<think>' -}}{%- endif -%}
  {%- endif -%}
{%- endset -%}
{{- raise_exception('PROMPT:' + prompt) if 'MIRROR' in prompt else prompt -}}
"""


def prompt_in(server, path, body):
    """The prompt that a request with the word MIRROR becomes."""
    message = server.json(path, body, status=400)["error"]["message"]
    assert "PROMPT:" in message, message
    return message.partition("PROMPT:")[2]


def write_weights(file, tensors):
    """`tensors` maps each name to its shape, and to its values other than zero by flat index."""
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        size = shape[0] * shape[-1] if len(shape) == 2 else shape[0]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * size]}
        data += struct.pack(f"<{size}f", *(values.get(i, 0) for i in range(size)))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_scripted_model(folder, scripts=(SCRIPT,), template=TEMPLATE, **config):
    """After a piece comes the next of its script, or the end. Any other token starts the first script."""
    pieces = [piece for script in scripts for piece in script]
    width, vocabulary = 64, FIRST_PIECE + len(pieces)
    ids = {piece: FIRST_PIECE + i for i, piece in enumerate(pieces)}
    following = [ids.get(piece, END) for script in scripts for piece in [*script[1:], None]]
    # Piece i points along axis i + 1, and every other token along axis 0. The head reads the axis.
    embedding = {token * width + max(token - FIRST_PIECE + 1, 0): 1 for token in range(vocabulary)}
    head = {token * width + axis: 4 for axis, token in enumerate([FIRST_PIECE, *following])}
    layer = "model.layers.0"
    matrices = [f"self_attn.{part}" for part in "qkvo"] + [f"mlp.{part}" for part in ("gate", "up", "down")]
    norms = ["model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
    write_weights(
        folder / "model.safetensors",
        {"model.embed_tokens.weight": ([vocabulary, width], embedding)}
        | {"lm_head.weight": ([vocabulary, width], head)}
        | {f"{layer}.{name}_proj.weight": ([width, width], {}) for name in matrices}
        | {f"{name}.weight": ([width], dict.fromkeys(range(width), 1)) for name in norms},
    )

    tokenizer = json.loads((FIXTURES / "llama" / "tokenizer.json").read_text())
    plain = tokenizer["added_tokens"][0] | {"special": False}
    tokenizer["added_tokens"] += [plain | {"id": token, "content": piece} for piece, token in ids.items()]
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
        "eos_token_id": END,
    } | config
    tokenizer_config = {"eos_token": "<|im_end|>", "chat_template": template}
    for stem, content in {
        "config": config,
        "tokenizer": tokenizer,
        "tokenizer_config": tokenizer_config,
    }.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return folder
