"""A checkpoint that plays an agent's model: it calls a tool, and answers once the result is in its prompt.

Each token depends only on the one before, so the template chooses the reply by ending the prompt with a cue.
"""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "server"))
from scripted import TEMPLATE, write_scripted_model  # noqa: E402

WORD = "quince"  # Only the tool knows it.
QUESTION = "Which word is in word.txt?"
ANSWER = "The tool gave the word."
SUMMARY = "The user sent filler."
CALLS = {
    "read_word": {"file": "word.txt"},
    "Read": {"file_path": "word.txt"},
    "exec_command": {"cmd": "cat word.txt"},
}
REPLIES = {
    "answer": ANSWER,
    "stuck": "The word did not come.",
    "noted": "Noted.",
    "summary": f"<summary>{SUMMARY}</summary>",
    "recall": "I have the summary.",
} | {
    name: f"I will look.<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    for name, arguments in CALLS.items()
}

CHOICE = f"""
{{%- set said = messages | selectattr('role', 'eq', 'user') | map(attribute='content') | list -%}}
{{%- set results = messages | selectattr('role', 'eq', 'tool') | map(attribute='content') | join -%}}
{{%- set offered = (tools or []) | map(attribute='function.name') | select('in', {list(CALLS)}) | list -%}}
{{%- if not add_generation_prompt -%}}
{{%- elif {WORD!r} in results -%}} [answer]
{{%- elif results -%}} [stuck]
{{%- elif {QUESTION!r} in prompt and offered -%}} [{{{{ offered[0] }}}}]
{{%- elif {SUMMARY!r} in prompt -%}} [recall]
{{%- elif said and 'summary' in said[-1] -%}} [summary]
{{%- elif 'filler' in prompt -%}} [noted]
{{%- endif -%}}
"""


def write_agent(folder: Path, context_tokens: int) -> None:
    scripts = [["Hello."], *([f"[{cue}]", reply] for cue, reply in REPLIES.items())]
    # The window keeps long prompts cheap.
    shape = {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": 64}
    write_scripted_model(folder, scripts, TEMPLATE + CHOICE, max_position_embeddings=context_tokens, **shape)
