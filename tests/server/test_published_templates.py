"""Random chats, options and pydantic's schemas on the templates that models are published with.

Whatever the model must see is a numbered word, and each has to reach the prompt. INGOT_TEMPLATES names
another folder of templates to try.
"""

import enum
import itertools
import json
import os
import random
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import pytest
from serving import ROOT, Server, copy_fixture

TEMPLATES = Path(os.environ.get("INGOT_TEMPLATES", ROOT.parent / "shared" / "templates"))
FOLDERS = sorted(file.parent for file in TEMPLATES.glob("*/chat_template.jinja"))
CHATS = 40  # For each template.


class Draw:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count(1000)
        self.words = []  # Those that the prompt must have.
        self.results = []  # In the order of their calls.

    def word(self, kind):
        self.words.append(f"{kind}{next(self.numbers)}x")
        return self.words[-1]

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        self.words.append(str(next(self.numbers) * 1009))
        return int(self.words[-1])

    def annotation(self, depth):
        def inner():
            return self.annotation(depth + 1)

        def tagged():
            first, second = (self.model(depth + 1, kind=(Literal[self.word("tag")], ...)) for _ in range(2))
            return Annotated[first | second, pydantic.Field(discriminator="kind")]

        kinds = [
            lambda: self.random.choice([str, int, float, bool, Any, dict, list, int | str]),
            lambda: Literal[self.word("value")],
            lambda: Literal[self.number(), self.number()],
            lambda: enum.Enum(f"E{next(self.numbers)}", {name: self.word("value") for name in "ab"}),
        ]
        nested = [
            lambda: inner() | None,
            lambda: list[inner()] | self.model(depth + 1),
            lambda: list[inner()],
            lambda: dict[str, inner()],
            lambda: tuple[inner(), inner()],
            lambda: self.model(depth + 1),
            tagged,
        ]
        return self.random.choice(kinds + (nested if depth < 2 else []))()

    def model(self, depth, **fields):
        name = f"M{next(self.numbers)}"
        for _ in range(self.random.randint(1, 2)):
            field = pydantic.Field(
                None if self.chance(0.4) else ...,
                alias=self.random.choice(["type", "description", "items"])
                if not fields and self.chance(0.2)
                else None,
                description=self.word("about") if self.chance(0.5) else None,
            )
            fields[self.word("field") if field.alias is None else "aliased"] = (self.annotation(depth), field)
        if self.chance(0.1):
            fields[self.word("field")] = (list[name], [])
        return pydantic.create_model(name, **fields)

    def tool(self):
        function = {"name": self.word("tool"), "parameters": self.model(0).model_json_schema()}
        if self.chance(0.7):
            function["description"] = self.word("does")
        return {"type": "function", "function": function}

    def message(self, role):
        text = self.word(role)
        return {"role": role, "content": text if self.chance(0.8) else [{"type": "text", "text": text}]}

    def tool_round(self, tools):
        calls, results = [], []
        for _ in range(self.random.randint(1, 3)):
            arguments = {self.word("key"): self.word("text"), "more": [{self.word("key"): self.number()}]}
            function = {
                "name": self.random.choice(tools)["function"]["name"],
                "arguments": json.dumps(arguments),
            }
            calls.append({"id": f"call_{next(self.numbers)}", "type": "function", "function": function})
            results.append(self.message("tool") | {"tool_call_id": calls[-1]["id"]})
            self.results.append(self.words[-1])
        self.random.shuffle(results)
        message = self.message("assistant") if self.chance(0.4) else {"role": "assistant", "content": None}
        reasoning = {"reasoning_content": "Hm."} if self.chance(0.3) else {}
        return [message | reasoning | {"tool_calls": calls}, *results]

    def request(self, reasons):
        tools = [self.tool() for _ in range(self.random.choice([0, 1, 1, 2]))]
        messages = [self.message("system")] if self.chance(0.5) else []
        roles = ["user"] * 4 + ["assistant"] * 2 + ["system", "developer"] + ["tool"] * 3 * bool(tools)
        for role in self.random.choices(roles, k=self.random.randint(1, 6)):
            messages += self.tool_round(tools) if role == "tool" else [self.message(role)]
        body = {"messages": messages} | ({"tools": tools} if tools else {})
        switches = [{}, {"enable_thinking": False}, {"chat_template_kwargs": {"enable_thinking": True}}]
        levels = [{"reasoning_effort": level} for level in ("minimal", "medium", "high", "max")]
        continues = self.chance(0.3)
        thinks = reasons and self.chance(0.5)
        body |= self.random.choice(switches + (levels if reasons and (thinks or not continues) else []))
        if continues:
            thought = self.word("thought") if thinks else ""
            last = {"role": "assistant", "content": self.word("begun"), "reasoning_content": thought}
            if thinks and self.chance(0.5):
                last = {"role": "assistant", "content": f"<think>\n{thought}\n</think>\n\n{last['content']}"}
            messages.append(last)
            body |= {"continue_final_message": True, "add_generation_prompt": self.chance(0.5)}
        return body


@pytest.mark.skipif(not FOLDERS, reason=f"{TEMPLATES} is missing")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_nothing_is_lost_from_the_prompt(folder, tmp_path):
    model = copy_fixture("llama", tmp_path)
    (model / "chat_template.jinja").write_bytes((folder / "chat_template.jinja").read_bytes())
    with Server(model, "--threads", "1") as server:
        asked = {"messages": [{"role": "user", "content": "a"}], "reasoning_effort": "low"}
        reasons = server.request("/tokenize", asked).status == 200
        for seed in range(CHATS):
            draw = Draw(f"{folder.name} {seed}")
            body = draw.request(reasons)
            response = server.request("/tokenize", body)
            answer = json.loads(response.read())
            assert response.status == 200, (answer, body)
            prompt = server.json("/detokenize", {"tokens": answer["tokens"]})["prompt"]
            assert [word for word in draw.words if word not in prompt] == [], (prompt, body)
            assert sorted(draw.results, key=prompt.index) == draw.results, (prompt, body)
            assert not re.search(r'type:<\|"\|><\|"\|>', prompt), "a parameter has an empty type"
            if body.get("continue_final_message"):
                assert prompt.endswith(draw.words[-1]), (prompt, body)
