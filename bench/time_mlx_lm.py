"""Time mlx-lm as `ingot bench` times ingot, and print JSON. `compare_mlx.py` runs this."""

import argparse
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.generate import BatchGenerator, generate_step
from mlx_lm.models import qwen3
from mlx_lm.utils import load


def random_model(config: dict[str, Any], bits: int | None) -> Any:
    model = qwen3.Model(qwen3.ModelArgs.from_dict(config))
    model.set_dtype(getattr(mx, config["torch_dtype"]))
    if bits:
        nn.quantize(model, group_size=64, bits=bits)
    mx.eval(model.parameters())
    return model


def steps(model: Any, prompts: list[list[int]], count: int) -> Iterator[object]:
    """Yields once every stream has its next token. One stream takes mlx-lm's faster path."""
    if len(prompts) == 1:
        yield from generate_step(mx.array(prompts[0]), model, max_tokens=count)
        return
    batch = BatchGenerator(model, completion_batch_size=len(prompts), prefill_batch_size=len(prompts))
    batch.insert(prompts, [count] * len(prompts))
    yield from iter(batch.next_generated, [])
    batch.close()


def time_round(model: Any, vocabulary: int, args: argparse.Namespace) -> dict[str, float]:
    prompts = [random.choices(range(vocabulary), k=args.prompt) for _ in range(args.streams)]
    mx.synchronize()
    start = time.perf_counter()
    times = [time.perf_counter() for _ in steps(model, prompts, args.generate)]
    return {
        "prefill_tokens_per_second": args.streams * args.prompt / (times[0] - start),
        "decode_tokens_per_second": args.streams * (len(times) - 1) / (times[-1] - times[0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--random-weights", action="store_true", help="MODEL is a Qwen3 config file")
    parser.add_argument("--quantize", choices=["int4", "int8"], help="for random weights")
    for name in ("--prompt", "--generate", "--streams"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()
    if mx.metal.is_available():  # As mlx-lm's own commands do.
        mx.set_wired_limit(mx.device_info()["max_recommended_working_set_size"])
    if args.random_weights:
        config = json.loads(Path(args.model).read_text())
        model = random_model(config, {"int4": 4, "int8": 8}.get(args.quantize))
    else:
        model, _, config = load(args.model, return_config=True)
    time_round(model, config["vocab_size"], args)  # The warm-up.
    print(json.dumps({"mlx": mx.__version__, **time_round(model, config["vocab_size"], args)}))


if __name__ == "__main__":
    main()
