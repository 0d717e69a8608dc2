"""Errors name their cause, and say what to do."""

import json
import shutil

import pytest
from ingot_command import MODEL, error, ingot, output


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "model")


def test_text_in_another_encoding_names_its_source(tmp_path):
    file = tmp_path / "saved.txt"
    file.write_bytes("{}".encode("utf-16"))
    for command in (["run", MODEL], ["tokenize", MODEL], ["prompt", MODEL, "--request", "-"]):
        line = error(*command, stdin=file.read_bytes())
        assert "standard input" in line and "save it as UTF-8" in line
    for command in (["perplexity", MODEL], ["prompt", MODEL, "--request"], ["run", MODEL, "--json-schema"]):
        line = error(*command, file)
        assert "saved.txt" in line and "save it as UTF-8" in line


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "chat_template.jinja"])
def test_a_checkpoint_file_in_another_encoding_is_named(model, name):
    (model / name).write_bytes("{}".encode("utf-16"))
    line = error("run", model, "Hi")
    assert name in line and "save it as UTF-8" in line


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "tokenizer.json", "given.json"])
def test_json_errors_give_file_line_and_column(model, name):
    (model / name).write_text('{\n"é": 1, "normalizer": [1, ?]\n}', encoding="utf-8")
    commands = [["run", model, "Hi"]]
    if name == "given.json":
        commands = [
            ["run", model, "--json-schema", model / name],
            ["prompt", model, "--request", model / name],
        ]
    for command in commands:
        assert f"{name}: invalid JSON at line 2, column 27" in error(*command)


def test_an_empty_template_is_named(model):
    (model / "chat_template.jinja").write_text("\n")
    assert "chat_template.jinja is empty" in error("run", model, "Hi")
    output("run", model, "Hi", "--raw", "--max-tokens", 1)


def test_an_adapter_is_told_from_a_model(model):
    (model / "model.safetensors").rename(model / "adapter_model.safetensors")
    (model / "adapter_config.json").write_text("{}")
    assert "give this folder as --lora" in error("run", model, "Hi")
    (model / "config.json").unlink()
    assert "give this folder as --lora" in error("run", model, "Hi")


def test_an_old_tokenizer_is_named(model):
    (model / "tokenizer.json").rename(model / "vocab.json")
    assert "vocab.json, but no tokenizer.json" in error("run", model, "Hi")
    assert "save_pretrained" in error("tokenize", model, stdin=b"Hi")
    (model / "config.json").unlink()
    assert "also needs its config.json" in error("run", model, "Hi")


@pytest.mark.parametrize(("option", "value"), [("--max-tokens", 1), ("--stop", ",")])
def test_json_that_is_cut_short_fails(tmp_path, option, value):
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps({"const": [1, 2, 3]}))
    result = ingot("run", MODEL, "Hi", "--json-schema", schema, option, value)
    assert result.returncode == 1
    assert b"cut short by" in result.stderr
    whole = output("run", MODEL, "Hi", "--json-schema", schema, "--max-tokens", -1, "--seed", -1)
    assert json.loads(whole) == [1, 2, 3]
