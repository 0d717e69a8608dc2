"""What `inspect`, `run` and `serve` find out about a model before they fetch its weights."""

import json
import re
import shlex
import signal
import threading

import pytest
from hub_user import FIRST, INDEX, MODEL, ROOT, RUN, SECOND, downloads, fixture_files
from mock_hub import REPO

TOO_LITTLE = ("--memory", "1100K", "--threads", "1")  # for MODEL's floats
COMMANDS = {
    "run": ("run", REPO, "Hi"),
    "serve": ("serve", REPO, "--port", "0"),
    "inspect": ("inspect", REPO),
    "bench": ("bench", REPO),
}


def with_config(files, **changes):
    return files | {"config.json": json.dumps(json.loads(files["config.json"]) | changes).encode()}


def without(files, name):
    return {other: data for other, data in files.items() if other != name}


def header_bytes(data):
    return 8 + int.from_bytes(data[:8], "little")


def with_head(files, change):
    """A tied model in one file that also stores a head, which `change` makes of its embedding."""
    data = files["model.safetensors"]
    header, values = json.loads(data[8 : header_bytes(data)]), data[header_bytes(data) :]
    embedding = header["model.embed_tokens.weight"]
    head = change(values[slice(*embedding["data_offsets"])])
    header["lm_head.weight"] = embedding | {"data_offsets": [len(values), len(values) + len(head)]}
    text = json.dumps(header).encode()
    return files | {"model.safetensors": len(text).to_bytes(8, "little") + text + values + head}


def report(user, *arguments):
    return json.loads(user.start("inspect", *arguments, "--json").communicate(timeout=60)[0])


def has_weights(user, hub):
    return bool(downloads(hub) or list(user.cache.rglob("*.safetensors")))


@pytest.mark.parametrize(
    "name", ["llama", "gemma4_e_vision", "qwen3_vl_moe", "gpt_oss_mxfp4", "mlx_qwen3_5_moe_4bit"]
)
def test_the_headers_give_the_report_that_the_whole_model_gives(user, hub, name):
    hub.publish(files := fixture_files(name))
    options = ("--memory", "256M", "--threads", "1")
    remote, local = report(user, REPO, *options), report(user, ROOT / "tests/fixtures" / name, *options)
    shards = {name: data for name, data in files.items() if name.endswith(".safetensors")}
    assert remote == local | {"download_bytes": sum(map(len, shards.values())), "obstacles": []}
    assert len(hub.store.seen) <= 2 * len(shards)
    for seen in hub.store.seen:
        last = int(seen.headers["range"].split("-")[1])
        assert last < header_bytes(shards[seen.target.rpartition("/")[2]])
    assert not has_weights(user, hub) and user.has_no_model()


def test_the_report_says_whether_it_runs_and_what_is_left_to_download(user, hub):
    assert re.search(r"^download +1.2 MiB\nruns here +yes$", user.ok("inspect", REPO), re.MULTILINE)
    user.python_download(FIRST)
    hub.store.seen.clear()
    assert report(user, REPO)["download_bytes"] == len(MODEL[SECOND])
    assert {seen.target.rpartition("/")[2] for seen in hub.store.seen} == {SECOND}
    user.ok("run", REPO, *RUN)
    assert user.files() == MODEL and report(user, REPO)["download_bytes"] == 0


def test_a_small_file_is_fetched_once(user, hub):
    user.ok("inspect", REPO)
    user.ok("run", REPO, *RUN)
    fetched = [s.target for s in hub.site.seen if s.method == "GET" and "resolve-cache" in s.target]
    assert len(fetched) == len(set(fetched)) == len(MODEL) - 2


@pytest.mark.parametrize(("change", "tied"), [(bytes, True), (lambda values: values[::-1], False)])
def test_a_stored_head_is_told_from_a_copy_by_a_sample(user, hub, change, tied):
    hub.publish(with_head(fixture_files("qwen3"), change))
    assert report(user, REPO)["tied_head"] == tied
    assert len(hub.store.seen) == 4 and not has_weights(user, hub)


REFUSED = {
    "family": (with_config(MODEL, model_type="gpt2"), 'model_type is "gpt2"'),
    "quantization": (
        with_config(MODEL, quantization_config={"quant_method": "bitsandbytes"}),
        "bitsandbytes",
    ),
    "shape": (with_config(MODEL, intermediate_size=8), "but config.json implies"),
    "no tokenizer": (without(MODEL, "tokenizer.json") | {"tokenizer.model": b""}, "no tokenizer.json"),
    "tokenizer": (MODEL | {"tokenizer.json": b'{"model": {"type": "WordLevel"}}'}, "WordLevel"),
    "cut": (MODEL | {SECOND: MODEL[SECOND][:-1]}, f"{REPO}/{SECOND} is truncated"),
    "pointer": (MODEL | {SECOND: b"version https://git-lfs"}, "Git LFS pointer"),
    "huge header": (MODEL | {SECOND: b"\xff" * 64}, "header claims"),
    "onnx": ({"config.json": b"{}", "model.onnx": b"ONNX"}, "no model.safetensors"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("fault", REFUSED)
def test_what_would_be_refused_is_not_downloaded(user, hub, command, fault):
    files, cause = REFUSED[fault]
    hub.publish(files)
    assert cause in user.fails(*COMMANDS[command])
    assert not has_weights(user, hub)


@pytest.mark.parametrize("fault", ["family", "quantization", "no tokenizer", "tokenizer", "onnx"])
def test_what_is_not_supported_is_an_obstacle_in_the_report(user, hub, fault):
    files, cause = REFUSED[fault]
    hub.publish(files)
    [obstacle] = report(user, REPO)["obstacles"]
    assert cause in obstacle


def test_an_unknown_family_costs_no_header_and_no_tokenizer_and_can_still_be_pulled(user, hub):
    hub.publish(files := REFUSED["family"][0])
    assert "gpt2" in user.fails("quantize", REPO, "out")
    assert "were not downloaded" in user.fails("run", REPO, "Hi")
    assert hub.store.seen == []
    assert {file.name for file in user.repo.glob("snapshots/*/*")} == {"config.json", INDEX}
    user.ok("pull", REPO)
    assert user.files() == files


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_that_is_too_large_is_not_downloaded(user, hub, command):
    assert "but the budget has" in user.fails(*COMMANDS[command], *TOO_LITTLE)
    assert not has_weights(user, hub)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (TOO_LITTLE, ["--memory", "--quantize int8", "--quantize int4"]),
        ((*TOO_LITTLE, "--quantize", "int8", "--memory", "800K"), ["--memory", "--quantize int4"]),
        (("--memory", "1K"), ["--memory"]),
        (
            ("--memory", "6M", "--context", "4096", "--threads", "1"),
            [
                "--memory",
                "--context",
                "--kv-dtype int8",
                "--quantize int8 --context",
                "--quantize int4 --context",
            ],
        ),
    ],
)
def test_each_suggestion_makes_it_run(user, hub, options, expected):
    suggestions = report(user, REPO, *options)["suggestions"]
    assert len(suggestions) == len(expected) and all(map(str.startswith, suggestions, expected))
    errors = user.fails("run", REPO, "Hi", *options)
    assert "it would fit with " + ", or with ".join(suggestions) in errors
    for suggestion in suggestions:
        user.ok("run", REPO, "Hi", "--max-tokens", "1", *options, *shlex.split(suggestion.split("(")[0]))


def test_a_draft_that_leaves_no_room_is_named(user):
    user.ok("pull", REPO)
    errors = user.fails("run", REPO, "Hi", "--draft", REPO, "--memory", "2M", "--threads", "1")
    assert "or with no --draft" in errors


def test_a_draft_is_checked_before_either_model_is_downloaded(user, hub):
    hub.publish(REFUSED["family"][0], "draft")
    assert "cannot draft with" in user.fails("run", REPO, "Hi", "--draft", f"{REPO}@draft")
    assert not has_weights(user, hub)
    hub.publish(MODEL | {"README.md": b"other"}, "draft")
    user.ok("run", REPO, *RUN, "--draft", f"{REPO}@draft")
    assert user.files("draft") == user.files() == MODEL


def test_a_full_disk_is_an_obstacle(user, hub):
    """The last tensor is one that no family uses, and claims far more bytes than a disk has."""
    huge, data = 2**43, MODEL[SECOND]
    header, end = json.loads(data[8 : header_bytes(data)]), len(data) - header_bytes(data)
    header["mtp.x"] = {"dtype": "U8", "shape": [huge], "data_offsets": [end, end + huge]}
    text = json.dumps(header).encode()
    hub.publish(MODEL | {SECOND: len(text).to_bytes(8, "little") + text + bytes(end)})

    def answer(request, path):
        hub.claims = {"X-Linked-Size": 8 + len(text) + end + huge} if path.endswith(SECOND) else {}
        hub.answer_site(request, path)

    hub.site.answer = answer
    [obstacle] = report(user, REPO)["obstacles"]
    assert "of disk space" in obstacle and obstacle in user.fails("run", REPO, "Hi")
    assert not has_weights(user, hub)


def test_a_small_file_that_is_huge_is_refused_before_it_is_fetched(user, hub):
    claim = {"ETag": f'"{"0" * 40}"', "Content-Length": 2**28 + 1}
    hub.site.answer = lambda r, path: (
        r.reply(200, headers=claim) if path.endswith("/config.json") else hub.answer_site(r, path)
    )
    assert "config.json is over the limit of 256.0 MiB" in user.fails("inspect", REPO)


# Servers that misbehave


def test_a_server_may_ignore_ranges(user, hub):
    hub.publish(with_head(fixture_files("qwen3"), bytes))
    expected = report(user, REPO, "--memory", "256M")
    hub.faults = [lambda request, data: request.reply(200, data)] * 4
    assert report(user, REPO, "--memory", "256M") == expected


def test_a_header_that_is_cut_off_or_refused_is_asked_for_again(user, hub):
    hub.faults = [
        lambda request, data: request.send_file(data, cut_at=3),
        lambda request, _: request.reply(503),
    ]
    assert report(user, REPO)["obstacles"] == []


@pytest.mark.parametrize("name", [FIRST, "tokenizer.json", "preprocessor_config.json"])
def test_a_failure_of_the_network_is_no_verdict_on_the_model(user, hub, name):
    hub.publish(MODEL if name == FIRST else fixture_files("qwen3_vl"))
    hub.site.answer = lambda r, path: (
        r.reply(403) if r.command == "GET" and path.endswith(name) else hub.answer_site(r, path)
    )
    process = user.start("inspect", REPO, "--json")
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (1, "")
    assert f"cannot download {REPO}: access was refused" in errors


def test_the_wrong_part_is_refused(user, hub):
    hub.faults = [lambda request, data: request.reply(206, data[5:], {"Content-Range": "bytes 5-"})]
    assert "wrong part" in user.fails("inspect", REPO)


def test_reading_headers_can_be_interrupted(user, hub):
    reached, release = threading.Event(), threading.Event()
    hub.faults = [lambda *_: (reached.set(), release.wait(60))]
    process = user.start("inspect", REPO)
    assert reached.wait(60)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    release.set()
    assert process.returncode == 130
