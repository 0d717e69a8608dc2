"""--lora in the commands other than serve."""

import json
import math
import shutil

import pytest
from ingot_command import MODEL, ROOT, Terminal, error, ingot, output

ADAPTER = ROOT / "tests/adapters/qwen3"
SECOND = ROOT / "tests/adapters/qwen3_head"
BRIEF = ["--max-tokens", 12, "--temperature", 0]
CPU = ["--device", "cpu"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answer(*options):
    return output("run", MODEL, "Hello", *CPU, *BRIEF, *options).removesuffix("\n")


def batch(*arguments):
    result = ingot("batch", MODEL, *arguments, *CPU, "--output", "-")
    return [json.loads(line) for line in result.stdout.splitlines()]


def content(result):
    return result["response"]["body"]["choices"][0]["message"]["content"]


def test_run_takes_one_adapter_with_or_without_a_name(tmp_path):
    shutil.copytree(ADAPTER, tmp_path / "lr=1e-4")
    tuned = answer("--lora", ADAPTER)
    assert tuned != answer()
    assert tuned == answer("--lora", f"sql={ADAPTER}") == answer("--lora", "lr=1e-4/")
    assert "one adapter" in error("run", MODEL, "Hi", "--lora", ADAPTER, "--lora", SECOND, status=2)
    assert "adapter a: nowhere does not exist" in error("run", MODEL, "Hi", "--lora", "a=nowhere")
    for command in (["run", ADAPTER, "Hi"], ["quantize", ADAPTER, "out"]):
        assert "as --lora" in error(*command)


def test_a_chat_and_a_resumed_one_keep_the_adapter(tmp_path):
    def first_token(text):
        return json.loads(text[text.index('{"id"') :].splitlines()[0])

    options = [*CPU, *BRIEF, "--lora", ADAPTER, "--logprobs", 0]
    wanted = first_token(output("run", MODEL, "Hello", *options))
    with Terminal("run", MODEL, *options) as terminal:
        terminal.expect("> ")
        terminal.type("Hello\r")
        assert first_token(terminal.expect(r'\{"id"[^\n]*\n')) == wanted
    saved = json.loads((ROOT / "tests/stored/chat_v1.json").read_text("utf-8")) | {
        "messages": [],
        "settings": {},
    }
    (tmp_path / "chat.json").write_text(json.dumps(saved))
    assert first_token(output("run", MODEL, "Hello", "--resume", "chat.json", *options)) == wanted


def test_perplexity_is_that_of_the_scored_tokens(tmp_path):
    (tmp_path / "text").write_text("Copper is a metal, and so is tin.")
    request = {
        "body": {
            "model": "a",
            "prompt": (tmp_path / "text").read_text(),
            "echo": True,
            "logprobs": 0,
            "max_tokens": 0,
        }
    }
    (tmp_path / "in.jsonl").write_text(json.dumps(request | {"url": "/v1/completions"}))
    [result] = batch("in.jsonl", "--lora", f"a={ADAPTER}")
    logprobs = result["response"]["body"]["choices"][0]["logprobs"]["token_logprobs"][1:]

    def perplexity(*options):
        return json.loads(output("perplexity", MODEL, "text", "--json", *CPU, *options))["perplexity"]

    assert perplexity("--lora", ADAPTER) == pytest.approx(math.exp(-sum(logprobs) / len(logprobs)), rel=1e-4)
    assert perplexity("--lora", ADAPTER) != pytest.approx(perplexity(), rel=1e-2)


def test_a_line_of_a_batch_picks_its_adapter(tmp_path):
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 12, "temperature": 0}
    lines = [json.dumps({"body": body | {"model": name}}) for name in ("a", None, "b", "c")]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    *answered, unknown = batch("in.jsonl", "--lora", f"a={ADAPTER}", "--lora", f"b={SECOND}")
    assert [content(result) for result in answered] == [
        answer("--lora", ADAPTER),
        answer(),
        answer("--lora", SECOND),
    ]
    assert unknown["response"]["status_code"] == 404


def test_plain_prompts_take_one_adapter_and_resume_only_with_it(tmp_path):
    (tmp_path / "in.txt").write_text("Hello\n")
    assert [content(result) for result in batch("in.txt", *BRIEF, "--lora", ADAPTER)] == [
        answer("--lora", ADAPTER)
    ]
    assert "one --lora" in error("batch", MODEL, "in.txt", "--lora", ADAPTER, "--lora", SECOND)
    command = ["batch", MODEL, "in.txt", *BRIEF]
    for folder in (ADAPTER, f"{ADAPTER}/"):
        assert ingot(*command, "--lora", f"a={folder}").returncode == 0
    for others in ([], ["--lora", f"a={SECOND}"]):
        assert "in.results.jsonl" in error(*command, *others)


def test_a_batch_does_not_resume_once_its_adapter_is_trained_again(tmp_path):
    (tmp_path / "in.txt").write_text("Hello\n")
    command = ["batch", MODEL, "in.txt", *BRIEF, "--lora", shutil.copytree(ADAPTER, tmp_path / "tuned")]
    assert ingot(*command).returncode == 0
    shutil.copytree(SECOND, tmp_path / "tuned", dirs_exist_ok=True)
    assert "or adapters" in error(*command)


def test_the_base_that_an_adapter_names_is_shown(tmp_path):
    config = shutil.copytree(ADAPTER, tmp_path / "tuned") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "owner/base"}))
    assert "trained on owner/base" in output("inspect", MODEL, "--lora", "tuned")
    result = ingot("inspect", ROOT / "tests/fixtures/phi3", "--lora", "tuned", "--json")
    assert "trained on owner/base" in json.loads(result.stdout)["obstacles"][0]


def test_the_folder_of_a_training_run_points_to_its_checkpoint(tmp_path):
    shutil.copytree(ADAPTER, tmp_path / "run/checkpoint-10")
    assert "run/checkpoint-10" in error("run", MODEL, "Hi", "--lora", "run")
    assert "give its folder" in error("run", MODEL, "Hi", "--lora", ADAPTER / "adapter_model.safetensors")


def test_inspect_describes_an_adapter_or_names_what_is_not_applied(tmp_path):
    assert "adapter       sql: ranks 1 to 7 on 14 projections" in output(
        "inspect", MODEL, "--lora", f"sql={ADAPTER}"
    )
    config = shutil.copytree(ADAPTER, tmp_path / "dora") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_dora": True}))
    result = ingot("inspect", MODEL, "--lora", "dora", "--json")
    assert result.returncode == 1
    assert "use_dora" in json.loads(result.stdout)["obstacles"][0]


def test_bench_spreads_its_streams_over_adapters():
    options = ["--streams", 5, "--prompt", 8, "--generate", 4, "--repeats", 0, "--json"]
    made_up = ["--random-weights", "--random-adapters", 2, "--adapter-rank", 3]
    report = json.loads(output("bench", MODEL / "config.json", *made_up, *options))
    assert [adapter.partition(",")[0] for adapter in report["adapters"]] == [
        f"random-{i}: rank 3 on 14 projections" for i in range(2)
    ]
    assert report["decode_tokens_per_second"] > 0
    assert "257" in error("bench", MODEL, "--random-adapters", 1, "--adapter-rank", 257)
