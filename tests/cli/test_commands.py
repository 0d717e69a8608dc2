import json
import math
import os
import resource
import shutil
import statistics
import subprocess

import pytest
from ingot_command import FIXTURES, MODEL, ROOT, TIMEOUT, always, command, error, ingot, output


def test_tokenize_needs_only_its_file_and_adds_the_start_token_unless_asked(tmp_path):
    document = json.loads((MODEL / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = document["model"]["vocab"]
    document["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"start": {"ids": [500]}},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    ids = [vocabulary["1"], vocabulary["2"], vocabulary["Ċ"]]
    assert json.loads(output("tokenize", tmp_path, stdin=b"12\n")) == [500, *ids]
    assert json.loads(output("tokenize", tmp_path, "--no-special", stdin=b"12\n")) == ids
    assert output("tokenize", tmp_path, "--no-special") == "[]\n"


def test_prompt_needs_only_the_template_and_adds_nothing(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}[{{ m.content }}]{% endfor %}")
    request = tmp_path / "my request.json"
    request.write_text('{"messages": [{"role": "user", "content": "é"}]}\r\n', "utf-8-sig")
    assert output("prompt", tmp_path, "--request", request) == "[é]"


def test_inspect_reports_the_shape_and_follows_the_options():
    config = json.loads((MODEL / "config.json").read_text())
    plain = json.loads(output("inspect", MODEL, "--json"))
    small = json.loads(output("inspect", MODEL, "--json", "--quantize", "int4", "--kv-dtype", "int8"))
    assert len(plain["layers"]) == config["num_hidden_layers"]
    assert plain["tied_head"] == config["tie_word_embeddings"]
    assert plain["obstacles"] == []
    assert small["weight_bytes"] < plain["weight_bytes"]
    assert small["cache_bytes_per_token"] < plain["cache_bytes_per_token"]
    assert plain["weights"][0]["kernel"] in output("inspect", MODEL)


@pytest.mark.parametrize(
    ("size", "count"), [("1.5G", 3 << 29), ("512 MiB", 1 << 29), ("300000kb", 300000 << 10)]
)
def test_memory_sizes(size, count):
    assert json.loads(output("inspect", MODEL, "--json", "--memory", size))["budget_bytes"] == count


def test_inspect_shows_the_draft_model():
    draft = FIXTURES / "llama"
    alone = json.loads(output("inspect", draft, "--json"))
    assert alone["draft_model"] is None
    shown = json.loads(output("inspect", MODEL, "--draft", draft, "--json"))["draft_model"]
    for key in ("family", "parameters", "weight_bytes"):
        assert shown[key] == alone[key]
    assert shown["memory_bytes"] > shown["weight_bytes"] and shown["context_tokens"] > 0
    assert "draft model   llama, " in output("inspect", MODEL, "--draft", draft)


@pytest.mark.parametrize(
    "source", [MODEL / "model.safetensors", MODEL / "config.json", ROOT / "tests/gguf/qwen3/model.gguf"]
)
def test_inspect_prints_json_for_a_truncated_file(tmp_path, source):
    model = shutil.copytree(source.parent, tmp_path / "model")
    (model / source.name).write_bytes(source.read_bytes()[:-100])
    result = ingot("inspect", model, "--json")
    [obstacle] = json.loads(result.stdout)["obstacles"]
    assert result.returncode == 1 and source.name in obstacle and obstacle in result.stderr.decode()


def test_inspect_names_an_obstacle_and_fails():
    result = ingot("inspect", MODEL, "--json", "--memory", "1K")
    [obstacle] = json.loads(result.stdout)["obstacles"]
    assert result.returncode == 1 and obstacle in result.stderr.decode()


def test_quantize_writes_a_checkpoint_that_runs(tmp_path):
    target = tmp_path / "small model"
    output("quantize", MODEL, target, "--bits", 8, "--group-size", 32)
    quantization = json.loads((target / "config.json").read_text())["quantization"]
    assert (quantization["bits"], quantization["group_size"]) == (8, 32)
    assert output("run", target, "Hi", "--max-tokens", 2, *always("x")) == "xx\n"
    assert "small model" in error("quantize", MODEL, target)


def test_perplexity_scores_each_window_as_generation_does(tmp_path):
    forced = output("run", MODEL, "--raw", "1", "--max-tokens", 3, "--logprobs", 0, *always("2"))
    logprobs = [json.loads(line)["logprob"] for line in forced.splitlines()]
    text = tmp_path / "text.txt"
    text.write_text("1222" + "1222" + "12", "utf-8-sig")
    result = json.loads(output("perplexity", MODEL, text, "--context", 4, "--json"))
    assert (result["tokens"], result["scored_tokens"], result["windows"]) == (10, 7, 3)
    expected = -statistics.mean(logprobs * 2 + logprobs[:1])
    assert math.log(result["perplexity"]) == pytest.approx(expected, abs=0.02)
    piped = output("perplexity", MODEL, "-", "--context", 4, "--json", stdin=text.read_bytes())
    assert json.loads(piped) == result


def test_bench_reports_medians_of_its_rounds():
    options = ("--prompt", 200, "--generate", 4, "--streams", 5, "--repeats", 3, "--json")
    result = json.loads(output("bench", MODEL / "config.json", "--random-weights", *options))
    for phase in ("prefill", "decode"):
        assert len(result[f"{phase}_rounds"]) == 3
        assert result[f"{phase}_tokens_per_second"] == statistics.median(result[f"{phase}_rounds"]) > 0
    assert result["decode_bandwidth_share"] > 0


def test_bench_counts_only_the_chosen_blocks_and_the_index_keys_as_read():
    def bytes_per_step(prompt):
        options = ("--prompt", prompt, "--generate", 2, "--repeats", 1, "--device", "cpu", "--json")
        result = json.loads(output("bench", FIXTURES / "qwen4_moe", *options))
        speed = result["decode_bandwidth_share"] * result["bandwidth_bytes_per_second"]
        return speed / result["decode_tokens_per_second"]

    config = json.loads((FIXTURES / "qwen4_moe/config.json").read_text())["text_config"]
    index_bytes = 2 * config["indexer_head_dim"] / config["indexer_compress_ratio"]  # in its one such layer
    assert bytes_per_step(1100) - bytes_per_step(100) == pytest.approx(1000 * index_bytes)


def test_fp8_changes_the_perplexity_little(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("The quick brown fox jumps over the lazy dog, and the dog sleeps on. " * 8)
    exact, rounded = (
        json.loads(output("perplexity", MODEL, text, "--json", *options))["perplexity"]
        for options in ([], ["--quantize", "fp8"])
    )
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.05)
    formats = {
        group["format"]
        for group in json.loads(output("inspect", MODEL, "--json", "--quantize", "fp8"))["weights"]
    }
    assert {"fp8", "affine 8-bit, groups of 64"} <= formats


def test_bench_takes_a_shared_prefix_that_is_shorter_than_the_prompt():
    options = ["--prompt", 400, "--streams", 8, "--generate", 2, "--repeats", 0, "--device", "cpu", "--json"]
    result = json.loads(output("bench", MODEL, *options, "--shared", 390))
    assert result["shared"] == 390 and len(result["decode_rounds"]) == 1
    assert result["bandwidth_bytes_per_second"] is None
    refused = ingot("bench", MODEL, *options, "--shared", 400)
    assert refused.returncode == 1 and b"--shared 400" in refused.stderr


def test_bench_can_measure_prefill_alone():
    report = output("bench", FIXTURES / "mlx_qwen3_4bit", "--prompt", 16, "--generate", 1, "--repeats", 1)
    assert "prefill" in report and "decode " not in report


def test_bench_refuses_streams_that_could_not_all_run():
    options = ["--streams", 64, "--prompt", 8, "--generate", 4, "--context", 64, "--memory", "4M"]
    result = ingot("bench", FIXTURES / "qwen3_5", "--device", "cpu", *options)
    assert result.returncode == 1 and b"streams run at once, not 64" in result.stderr


def test_list_is_empty_at_first():
    assert output("list") == ""


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["rnu"], "rnu"),
        (["run"], "MODEL"),
        (["run", MODEL, "Hi", "--random-weights"], "--random-weights"),
        (["run", MODEL, "two", "prompts"], "prompts"),
        (["run", MODEL, "Hi", "--quantize", "int3"], "int4|int8"),
        (["run", MODEL, "Hi", "--memory", "12X"], "12X"),
        (["run", MODEL, "Hi", "--memory", "0"], "--memory"),
        (["run", MODEL, "Hi", "--max-tokens", "-3"], "--max-tokens"),
        (["run", MODEL, "Hi", "--threads", "1.5"], "--threads"),
        (["run", MODEL, "Hi", "--cpu-experts", "ALL"], "a number of layers or 'all'"),
        (["run", MODEL, "Hi", "--temperature", "0,7"], "0,7"),
        (["run", MODEL, "Hi", "--logit-bias", "7"], "ID=BIAS"),
        (["quantize", MODEL, "out", "--bits", "7"], "--bits"),
        (["prompt", MODEL], "--request"),
    ],
)
def test_wrong_usage(arguments, named):
    assert named in error(*arguments, status=2)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", MODEL], "empty"),
        (["run", MODEL, "Hi", "--raw", "--system", "x"], "--system"),
        (["run", MODEL, "Hi", "--top-p", "2"], "top_p"),
        (["run", MODEL, "Hi", "--logit-bias", "9999=1"], "9999"),
        (["run", MODEL, "Hi", "--memory", "64K"], "64.0 KiB"),
        (["run", MODEL, "Hi", "--context", "99999"], "99999"),
        (["run", "./no/such/folder", "Hi"], "no/such/folder"),
        (["run", "some/model", "Hi"], "some/model"),
        (["tokenize", "some/model"], "some/model"),
        (["tokenize", FIXTURES], "tokenizer.json"),
        (["perplexity", MODEL, "absent.txt"], "absent.txt"),
        (["perplexity", MODEL, "-"], "at least 2 tokens"),
        (["prompt", MODEL, "--request", "-"], "JSON"),
        (["bench", MODEL, "--context", "64"], "64"),
    ],
)
def test_wrong_requests(arguments, named):
    assert named in error(*arguments)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_truncated_file_is_named(model_copy, name):
    os.truncate(model_copy / name, (model_copy / name).stat().st_size // 2)
    assert name in error("run", model_copy, "Hi")


def test_a_failed_quantize_leaves_nothing(model_copy, tmp_path):
    os.truncate(model_copy / "model.safetensors", 100_000)
    assert "model.safetensors" in error("quantize", model_copy, tmp_path / "out")
    shutil.rmtree(model_copy)
    assert list(tmp_path.iterdir()) == []


def test_an_unsupported_model_option_is_named(model_copy):
    config = json.loads((model_copy / "config.json").read_text())
    config["rope_parameters"] = config["rope_scaling"] = {"rope_type": "spiral", "rope_theta": 10000}
    (model_copy / "config.json").write_text(json.dumps(config))
    assert "spiral" in error("run", model_copy, "Hi")


def test_text_that_is_not_utf8_is_refused():
    assert "UTF-8" in error("tokenize", MODEL, stdin="café".encode("latin-1"))
    assert "UTF-8" in error("run", MODEL, stdin="café".encode("utf-16"))


def test_a_closed_standard_output_is_an_error():
    assert "standard output" in error("tokenize", MODEL, preexec_fn=lambda: os.close(1))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--version"],
        ["--help"],
        ["help", "run"],
        ["completion", "bash"],
        ["run", MODEL, "Hi", "--max-tokens", 2],
        ["run", MODEL, "Hi", "--max-tokens", 2, "--logprobs", 1],
        ["inspect", MODEL],
        ["inspect", MODEL, "--json"],
        ["perplexity", MODEL, "-"],
        ["prompt", MODEL, "--request", "-"],
        ["tokenize", MODEL],
    ],
    ids=lambda arguments: " ".join(word for word in arguments if isinstance(word, str)),
)
def test_output_that_is_lost_fails_the_command(arguments, tmp_path):
    request = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    reader, writer = os.pipe()
    os.close(reader)
    result = ingot(*arguments, stdin=request, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    with (tmp_path / "out").open("wb") as file:
        assert "standard output" in error(*arguments, stdin=request, stdout=file, preexec_fn=fill_the_disk)


def test_endless_input_is_refused_by_its_limit():
    with open("/dev/zero", "rb") as zeros:
        result = subprocess.run(command("tokenize", MODEL), stdin=zeros, capture_output=True, timeout=TIMEOUT)
    assert result.returncode == 1 and b"more than 256" in result.stderr
