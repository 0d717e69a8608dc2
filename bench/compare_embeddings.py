#!/usr/bin/env python3
"""Time `ingot serve`, sentence-transformers and ONNX Runtime on the same texts of mixed lengths, in turns.

It needs the packages sentence-transformers and onnxruntime. Each time includes tokenizing, and ingot's also
HTTP. The peers sort the texts by length, so that they pad little. ONNX Runtime runs only on the CPU, and only
a model that takes the mean of its tokens.
"""

import argparse
import base64
import http.client
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

ROOT = Path(__file__).resolve().parents[1]
Embed = Callable[[list[str]], Any]


def make_texts(count: int) -> list[str]:
    """Runs of the manual's words: mostly sentences, and some whole passages."""
    words = re.findall(r"\b[A-Za-z]+\b[,.]?", (ROOT / "docs/architecture.md").read_text("utf-8"))
    rng = random.Random(0)
    lengths = [min(round(rng.lognormvariate(3.4, 0.9)) + 1, 300) for _ in range(count)]
    starts = [rng.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


@contextmanager
def serve_ingot(options: argparse.Namespace) -> Iterator[Embed]:
    def embed(texts: list[str]) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        body = {"input": texts, "encoding_format": "base64", "truncate": True}
        connection.request("POST", "/v1/embeddings", json.dumps(body))
        items = json.load(connection.getresponse())["data"]
        return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in items])

    flags = ["--port", "0", "--device", options.device, "--threads", str(options.threads)]
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([options.ingot, "serve", options.model, *flags], stderr=log)
        try:
            while not (found := re.search(r"listening on \S+:(\d+)\n", Path(log.name).read_text())):
                if server.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.1)
            port = int(found[1])
            yield embed
        finally:
            server.terminate()
            server.wait()


def open_onnx(options: argparse.Namespace, model: SentenceTransformer) -> Embed:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(hf_hub_download(options.onnx, "onnx/model.onnx"), settings)

    def embed(texts: list[str]) -> Any:
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        pooled = []
        for first in range(0, len(texts), options.batch):
            batch = [texts[index] for index in order[first : first + options.batch]]
            inputs = dict(model.tokenizer(batch, padding=True, truncation=True, return_tensors="np"))
            mask = inputs["attention_mask"].astype(np.float32)
            pooled.append((mask[:, None] @ session.run(None, inputs)[0])[:, 0] / mask.sum(1, keepdims=True))
        return np.concatenate(pooled)[np.argsort(order)]

    return embed


def least_cosine(ours: Any, theirs: Any) -> float:
    return float(
        ((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).min()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--onnx", default="Xenova/all-MiniLM-L6-v2", help="the same model; empty for none")
    parser.add_argument("--ingot", default=ROOT / "build/bin/ingot")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--texts", type=int, default=2000)
    parser.add_argument("--batch", type=int, default=32, help="of the peers")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    texts = make_texts(options.texts)
    model = SentenceTransformer(options.model, device=options.device)
    tokens = sum(map(len, model.tokenizer(texts, truncation=True)["input_ids"]))
    print(f"{len(texts)} texts, {tokens} tokens, {options.device}, {options.threads} threads")
    with serve_ingot(options) as ingot:
        engines: dict[str, Embed] = {
            "sentence-transformers": lambda some: model.encode(some, batch_size=options.batch),
            "ingot": ingot,
        }
        if options.onnx and options.device == "cpu":
            engines["ONNX Runtime"] = open_onnx(options, model)
        seconds: dict[str, list[float]] = {name: [] for name in engines}
        vectors = {name: embed(texts[:64]) for name, embed in engines.items()}  # Warms them up.
        for _ in range(options.rounds):
            for name, embed in engines.items():
                start = time.perf_counter()
                vectors[name] = embed(texts)
                seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(
            f"{name:22} {len(texts) / statistics.median(times):7.1f} texts/s"
            f" ({len(texts) / max(times):.1f} to {len(texts) / min(times):.1f}),"
            f" least cosine {least_cosine(vectors[name], vectors['sentence-transformers']):.7f}"
        )


if __name__ == "__main__":
    main()
