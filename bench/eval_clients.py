#!/usr/bin/env python3
"""Points llama-benchy and lm-eval at `ingot serve`, and compares lm-eval's results with transformers'.

The two tasks below are model-written and model-labelled. They check agreement, and say little of a model.
It fails if a request fails, or if a score, an answer or a generated text differs.
Needs `pip install llama-benchy "lm-eval[api,hf]"`. Options that are not listed here go to the server.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import fmean
from typing import Any

import datasets
import lm_eval
from commands import serve
from lm_eval.tasks import TaskManager

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]

# A question, the right answer, and wrong ones.
CHOICES = [
    ("What is the capital of Australia?", "Canberra", "Sydney", "Melbourne"),
    ("Which metal is liquid at room temperature?", "Mercury", "Iron", "Aluminium"),
    ("What do bees make from nectar?", "Honey", "Silk", "Maple syrup"),
    ("What is 17 + 26?", "43", "33", "42"),
    ("Which planet is nearest the Sun?", "Mercury", "Venus", "Mars"),
    ("How many sides has a hexagon?", "Six", "Five", "Eight"),
    ("Who wrote Pride and Prejudice?", "Jane Austen", "Emily Brontë", "Charles Dickens"),
    ("At what temperature does water boil at sea level?", "100 °C", "90 °C", "212 °C"),
    ("Which is the largest city of Brazil?", "São Paulo", "Brasília", "Rio de Janeiro"),
    ("How is Tokyo written in Japanese?", "東京", "京都", "大阪"),
    ("What does len([1, 2, 3]) return in Python?", "3", "2", "an error"),
    ("Why does ice float?", "It is less dense than water.", "It is colder than water.", "It is hollow."),
    ("Which gas do plants take in to make sugar?", "Carbon dioxide", "Oxygen", "Nitrogen"),
    ("Ann is older than Bo, and Bo than Cy. Who is youngest?", "Cy", "Ann", "Bo"),
    ("What is the past tense of 'seek'?", "sought", "seeked", "soke"),
    ("Which of these is a mammal: shark, whale or trout?", "Whale", "Shark", "Trout"),
]
# The start of a line, and its end.
LINES = [
    ("The capital of France is", " Paris"),
    ("Monday, Tuesday, Wednesday,", " Thursday"),
    ("The chemical symbol for gold is", " Au"),
    ("2, 4, 6, 8,", " 10"),
    ("The opposite of north is", " south"),
    ("The French word for coffee is", " café"),
]


def task(name: str, rows: list[Json], metric: str, **settings: Any) -> Json:
    return {
        "task": name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=datasets.Dataset.from_list(rows)),
        "test_split": "test",
        "doc_to_text": "text",
        "metric_list": [{"metric": metric, "aggregation": "mean", "higher_is_better": True}],
        **settings,
    }


def evaluate(back_end: str, **arguments: Any) -> Json:
    questions = [{"text": f"Question: {text}\nAnswer:", "choices": choices} for text, *choices in CHOICES]
    lines = [{"text": start, "end": end} for start, end in LINES]
    tasks = [
        task(
            "choices",
            questions,
            "acc",
            output_type="multiple_choice",
            doc_to_choice="choices",
            doc_to_target=0,
        ),
        task(
            "lines",
            lines,
            "exact_match",
            output_type="generate_until",
            doc_to_target="end",
            generation_kwargs={"until": ["\n", ".", ","], "max_gen_toks": 16, "do_sample": False},
        ),
    ]
    manager = TaskManager(include_defaults=False)
    run = lm_eval.simple_evaluate(back_end, arguments, tasks, task_manager=manager, bootstrap_iters=0)
    scored = [sample["filtered_resps"] for sample in run["samples"]["choices"]]
    return {
        "scores": [run["results"]["choices"]["acc,none"], run["results"]["lines"]["exact_match,none"]],
        "answers": [choices.index(max(choices)) for choices in scored],
        "greedy flags": [greedy for choices in scored for _, greedy in choices],
        "texts": [sample["filtered_resps"][0] for sample in run["samples"]["lines"]],
        "loglikelihoods": [value for choices in scored for value, _ in choices],
    }


def compare_with_transformers(model: str, url: str) -> None:
    ours = evaluate("local-completions", model=model, base_url=f"{url}/completions", batch_size=4)
    theirs = evaluate("hf", pretrained=model, dtype="float32", device="cpu")
    gaps = [abs(a - b) for a, b in zip(ours.pop("loglikelihoods"), theirs.pop("loglikelihoods"), strict=True)]
    for name, results in [("ingot", ours), ("transformers", theirs)]:
        print("{:<12}  accuracy {:.4f}, exact match {:.4f}".format(name, *results["scores"]))
    print(f"{len(gaps)} loglikelihoods differ by {fmean(gaps):.4f} on average, at most {max(gaps):.4f}")
    for name in ours:
        if ours[name] != theirs[name]:
            sys.exit(f"the {name} differ:\n{ours[name]}\n{theirs[name]}")


def run_llama_benchy(model: str, url: str, text: bytes) -> None:
    class Book(BaseHTTPRequestHandler):
        """llama-benchy takes its text only from a URL."""

        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(text)

    with HTTPServer(("127.0.0.1", 0), Book) as books, tempfile.TemporaryDirectory() as home:
        threading.Thread(target=books.handle_request, daemon=True).start()
        result = Path(home, "result.json")
        command = [sys.executable, "-m", "llama_benchy", "--base-url", url, "--model", model]
        command += ["--book-url", f"http://127.0.0.1:{books.server_port}/", "--exit-on-first-fail"]
        command += ["--pp", "128", "--tg", "16", "--exact-tg", "--runs", "2", "--concurrency", "1", "2"]
        command += ["--format", "json", "--save-result", str(result)]
        # It keeps a copy of the text in the home folder.
        subprocess.run(command, stdout=sys.stderr, env=os.environ | {"HOME": home}, check=True)
        for row in json.loads(result.read_text())["benchmarks"]:
            prefill, decode = row["pp_throughput"]["mean"], row["tg_throughput"]["mean"]
            print(f"llama-benchy  {row['concurrency']} at once: pp {prefill:.0f}, tg {decode:.1f} tokens/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub id")
    parser.add_argument("--ingot", default="build/bin/ingot", metavar="PATH")
    parser.add_argument(
        "--text", type=Path, default=ROOT / "docs/library.md", help="for llama-benchy's prompts"
    )
    options, server_options = parser.parse_known_args()
    folder = options.model
    if not Path(folder).is_dir():
        folder = subprocess.check_output([options.ingot, "pull", options.model], text=True).strip()
    os.environ["no_proxy"] = "127.0.0.1"
    with serve([options.ingot, "serve", folder, "--port", "0", *server_options]) as port:
        url = f"http://127.0.0.1:{port}/v1"
        compare_with_transformers(folder, url)
        run_llama_benchy(folder, url, options.text.read_bytes())


if __name__ == "__main__":
    main()
