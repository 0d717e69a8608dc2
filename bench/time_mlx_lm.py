"""Time mlx-lm as `ingot bench` times ingot, and print JSON. `compare_mlx.py` runs this."""

import argparse
import copy
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_map_with_path
from mlx_lm.generate import BatchGenerator, generate_step
from mlx_lm.models import gated_delta
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.utils import _get_classes, load

PREFILL_TOKENS = 2048  # mlx-lm's default step

# mlx-lm has a gated delta kernel for Metal alone. Elsewhere it would go token by token, and flatter ingot.
if mx.cuda.is_available():
    gated_delta.gated_delta_ops = mx.fast.gated_delta_update


def made_up(path: str, value: Any) -> Any:
    """Stands in for a quantized tensor, so that the floats behind it never take memory."""
    if value.dtype == mx.uint32:
        return mx.random.randint(-(2**31), 2**31 - 1, value.shape).view(mx.uint32)
    if path.endswith(".scales"):
        return mx.full(value.shape, 120 if value.dtype == mx.uint8 else 0.004, value.dtype)
    return mx.full(value.shape, -0.03, value.dtype) if path.endswith(".biases") else value


def random_model(config: dict[str, Any], bits: int | None) -> Any:
    # mlx-lm lacks these defaults, and knows Qwen3.5 only by the name of the whole model.
    config = {"decoder_sparse_step": 1, "mlp_only_layers": [], **config}
    if config["model_type"].startswith("qwen3_5"):
        config["model_type"] = config["model_type"].removesuffix("_text")
    model_class, arguments_class = _get_classes(config)
    model = model_class(arguments_class.from_dict(config))
    model.set_dtype(getattr(mx, config.get("torch_dtype") or config.get("dtype") or "bfloat16"))
    has_mxfp4 = config.get("quantization_config", {}).get("quant_method") == "mxfp4"
    usual = getattr(model, "quant_predicate", None) or (lambda path, module: True)

    def format_of(path: str, module: Any) -> Any:
        if not hasattr(module, "to_quantized"):
            return False
        if has_mxfp4 and ".experts." in path:
            return {"group_size": 32, "bits": 4, "mode": "mxfp4"}
        return bool(bits) and module.weight.shape[-1] % 64 == 0 and usual(path, module)

    nn.quantize(model, group_size=64, bits=bits, class_predicate=format_of)
    model.update(tree_map_with_path(made_up, model.parameters()))
    for layer in model.layers:
        mx.eval(layer.parameters())
    mx.eval(model.parameters())
    mx.clear_cache()
    model.eval()
    return model


def cache_of(model: Any, tokens: list[int]) -> list[Any]:
    cache = make_prompt_cache(model)
    for first in range(0, len(tokens), PREFILL_TOKENS):
        model(mx.array([tokens[first : first + PREFILL_TOKENS]]), cache=cache)
        mx.eval([layer.state for layer in cache])
    return list(cache)


def steps(model: Any, shared: list[int], prompts: list[list[int]], count: int) -> Iterator[object]:
    """Yields once every stream has its next token. One stream takes mlx-lm's faster path."""
    if len(prompts) == 1:
        yield from generate_step(mx.array(shared + prompts[0]), model, max_tokens=count)
        return
    # mlx-lm's server, too, reads a shared prefix once and copies its cache.
    prefix = cache_of(model, shared) if shared else None
    batch = BatchGenerator(model, completion_batch_size=len(prompts), prefill_batch_size=len(prompts))
    batch.insert(prompts, [count] * len(prompts), caches=[copy.deepcopy(prefix) for _ in prompts])
    del prefix
    yield from iter(batch.next_generated, [])
    batch.close()


def time_round(model: Any, vocabulary: int, args: argparse.Namespace) -> dict[str, float]:
    shared = random.choices(range(vocabulary), k=args.shared)
    prompts = [random.choices(range(vocabulary), k=args.prompt - args.shared) for _ in range(args.streams)]
    mx.synchronize()
    start = time.perf_counter()
    times = [time.perf_counter() for _ in steps(model, shared, prompts, args.generate)]
    return {
        "prefill_tokens_per_second": args.streams * args.prompt / (times[0] - start),
        "decode_tokens_per_second": args.streams * (len(times) - 1) / (times[-1] - times[0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--random-weights", action="store_true", help="MODEL is a config file")
    parser.add_argument("--quantize", choices=["int4", "int8"], help="for random weights")
    for name in ("--prompt", "--shared", "--generate", "--streams", "--repeats"):
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()
    if mx.metal.is_available():  # As mlx-lm's own commands do.
        mx.set_wired_limit(mx.device_info()["max_recommended_working_set_size"])
    if args.random_weights:
        config = json.loads(Path(args.model).read_text())
        model = random_model(config, {"int4": 4, "int8": 8}.get(args.quantize))
    else:
        model, _, config = load(args.model, return_config=True)
    vocabulary = config.get("text_config", config)["vocab_size"]
    rounds = [time_round(model, vocabulary, args) for _ in range(1 + args.repeats)]
    print(json.dumps({"mlx": mx.__version__, **rounds[-1]}))


if __name__ == "__main__":
    main()
