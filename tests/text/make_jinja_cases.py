"""Records in jinja_cases.json what transformers renders for each template, or null where it fails.

To add a case, add `["template", null]` to that file and run this script. It needs transformers and jinja2.
"""

import json
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template

CASES = Path(__file__).with_name("jinja_cases.json")


def render(template: str, variables: dict[str, Any]) -> str | None:
    try:
        return str(_compile_jinja_template(template).render(**variables))
    except Exception:  # Jinja passes on whichever error Python raises.
        return None


def main() -> None:
    document = json.loads(CASES.read_text(encoding="utf-8"))
    variables = document["variables"]
    rows = [json.dumps([source, render(source, variables)]) for source, _ in document["cases"]]
    cases = ",\n".join(rows)
    CASES.write_text(f'{{"variables": {json.dumps(variables)},\n"cases": [\n{cases}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
