"""ingot batch: its input, its results, and resuming."""

import json
import resource
import shutil
import signal

import pytest
from ingot_command import MODEL, ROOT, Terminal, error, ingot, output, start
from serving import Server, copy_fixture, wait_until

BRIEF = ["--max-tokens", 4, "--temperature", 0]
PROMPTS = "One\n  Two é\n\n{three}\u2028\n"
STORED = ROOT / "tests/stored"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text(PROMPTS, "utf-8")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "in.results.jsonl"


def test_an_answer_whose_json_is_cut_short_fails_and_a_later_run_says_when(out):
    command = ["batch", MODEL, "in.txt", "--max-tokens", 2, "--json-schema", '{"const": [1, 2, 3, 4, 5, 6]}']
    assert ingot(*command).returncode == 1
    assert {json.loads(line)["error"]["code"] for line in out.read_bytes().splitlines()} == {
        "incomplete_json"
    }
    assert "in an earlier run" in str(ingot(*command).stderr)


def test_a_json_array_and_an_output_that_is_the_input_are_named(tmp_path):
    (tmp_path / "list.json").write_text('[\n  {"body": {}}\n]\n')
    assert "one request on each line" in error("batch", MODEL, "list.json")
    assert "is the input" in error("batch", MODEL, "in.txt", "--output", "./in.txt")


def request(custom_id, url="/v1/completions", **body):
    return json.dumps(
        {"custom_id": custom_id, "method": "POST", "url": url, "body": {"temperature": 0} | body}
    )


def results(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def choices(file):
    return [(result["custom_id"], result["response"]["body"]["choices"]) for result in results(file)]


def run_prompts(*options):
    assert output("batch", MODEL, "in.txt", *BRIEF, *options) == ""


def test_a_line_that_repeats_an_id_fails_even_in_a_later_run(tmp_path, out):
    lines = [request(name, prompt="a", max_tokens=1) for name in ["a", "b", "a", "c", "b"]]
    for count in [3, 5]:
        (tmp_path / "in.jsonl").write_text("\n".join(lines[:count]))
        assert ingot("batch", MODEL, "in.jsonl").returncode == 1
    assert [result["error"] and result["error"]["message"] for result in results(out)] == [
        None,
        None,
        "line 3: 'custom_id' must be unique, but line 1 has the same",
        None,
        "line 5: 'custom_id' must be unique, but line 2 has the same",
    ]


def test_requests_get_the_servers_answers_in_their_order(tmp_path, out):
    hello = [{"role": "user", "content": "Hello"}]
    schema = {"type": "json_schema", "json_schema": {"schema": {"enum": ["yes"]}}}
    bodies = [
        ("/v1/completions", "choices", {"prompt": "a", "max_tokens": 200, "ignore_eos": True}),
        ("/v1/chat/completions", "choices", {"messages": hello, "max_tokens": 3, "n": 2, "logprobs": True}),
        ("/v1/chat/completions", "choices", {"messages": hello, "response_format": schema}),
        ("/v1/messages", "content", {"messages": hello, "max_tokens": 1}),
        ("/v1/responses", "status", {"input": "Hello", "max_output_tokens": 1}),
    ]
    lines = [request(f"r{i}", url, **body) for i, (url, _, body) in enumerate(bodies)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    output("batch", MODEL, "in.jsonl", "--device", "cpu")
    with Server(MODEL) as server:
        for i, ((url, key, body), result) in enumerate(zip(bodies, results(out), strict=True)):
            assert (result["custom_id"], result["error"]) == (f"r{i}", None)
            assert result["response"]["status_code"] == 200
            assert result["response"]["body"][key] == server.json(url, {"temperature": 0} | body)[key]


@pytest.mark.parametrize(
    "options",
    [
        [
            "--system",
            "Be brief.",
            "--max-tokens",
            9,
            "--seed",
            3,
            "--top-k",
            20,
            "--top-p",
            0.9,
            "--min-p",
            0.01,
        ],
        [
            "--max-tokens",
            30,
            "--temperature",
            0,
            "--repetition-penalty",
            2,
            "--stop",
            "q",
            "--logit-bias",
            "40=3",
        ],
        ["--json-schema", '{"enum": ["yes", 2]}', "--seed", 1, "--reasoning-effort", "none"],
    ],
)
def test_prompts_get_the_answers_of_run(out, options):
    options = [*options, "--device", "cpu"]
    output("batch", MODEL, "in.txt", *options)
    prompts = {"line-1": "One", "line-2": "  Two é", "line-4": "{three}\u2028"}
    for (name, prompt), (custom_id, [choice]) in zip(prompts.items(), choices(out), strict=True):
        said = output("run", MODEL, prompt, *options)
        assert (custom_id, choice["message"]["content"].rstrip("\n")) == (name, said.rstrip("\n"))


def test_a_file_is_the_same_however_it_was_saved(tmp_path, out):
    run_prompts()
    expected, written = choices(out), out.read_bytes()
    other_ends = [PROMPTS.replace("\n", end) for end in ["\r\n", "\r"]]
    for text in ["\ufeff" + PROMPTS, *other_ends, PROMPTS[:-1], PROMPTS + " \t\n\r\n"]:
        (tmp_path / "in.txt").write_bytes(text.encode())
        run_prompts()
        assert out.read_bytes() == written
        piped = output("batch", MODEL, "-", *BRIEF, stdin=text.encode())
        (tmp_path / "piped").write_text(piped, "utf-8")
        assert choices(tmp_path / "piped") == expected


def test_a_bad_line_fails_alone(tmp_path, out):
    good = request("good", prompt="a", max_tokens=1).encode()
    bad = {
        b'{"custom_id": "cut", "body": {"prom': "invalid JSON at column",
        b"Hello": "invalid JSON",
        b"[]": "must be a JSON object",
        good.replace(b'"a"', b'"\xe9"'): "UTF-8",
        b'{"custom_id": 7}': "'body' is required",
        good.replace(b"POST", b"GET"): "'method'",
        request("a", "/api/pull").encode(): "'url'",
        request("b", "/v1/other").encode(): "no route",
        request("c", prompt="a", stream=True).encode(): "'body.stream'",
        request("d", prompt="a", top_p=3).encode(): "top_p",
        request("long", prompt="~" * 9000).encode(): "the context holds",
    }
    names = [f"good {index}" for index in range(len(bad))]
    pairs = [(line, good.replace(b"good", name.encode())) for line, name in zip(bad, names, strict=True)]
    (tmp_path / "in.jsonl").write_bytes(b"".join(b"%s\n%s\n" % pair for pair in pairs))
    for _ in range(2):  # The second run has nothing to do, and tells of the same failures.
        result = ingot("batch", MODEL, "in.jsonl")
        assert result.returncode == 1 and b"11 of 22 requests failed, first line 1: " in result.stderr
    failed, served = results(out)[::2], results(out)[1::2]
    assert [(result["custom_id"], result["error"]) for result in served] == [(name, None) for name in names]
    for i, (result, words) in enumerate(zip(failed, bad.values(), strict=True)):
        assert result["error"]["message"].startswith(f"line {2 * i + 1}: ")
        assert words in result["error"]["message"]
    assert [(failed[i]["custom_id"], failed[i]["response"]) for i in (0, 4)] == [("line-1", None), (7, None)]
    assert (failed[-1]["response"]["status_code"], failed[-1]["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


def test_a_prompt_that_is_not_utf8_fails_alone(tmp_path, out):
    (tmp_path / "in.txt").write_bytes(b"\xe9tude\nTea\n")
    assert ingot("batch", MODEL, "in.txt", *BRIEF).returncode == 1
    first, second = results(out)
    assert "save it as UTF-8" in first["error"]["message"] and second["error"] is None


def test_what_would_fail_every_line_writes_nothing(tmp_path, out):
    assert "top_p" in error("batch", MODEL, "in.txt", "--top-p", 3)
    assert "absent" in error("batch", "./absent", "in.txt")
    assert "cannot write" in error("batch", MODEL, "in.txt", "--output", "absent/out")
    for content, words in [
        (PROMPTS.encode("utf-16"), "UTF-8"),
        (b"\r\n", "empty"),
        (b"{a}", "--format prompts"),
    ]:
        (tmp_path / "in.txt").write_bytes(content)
        assert words in error("batch", MODEL, "in.txt", *BRIEF)
    assert not out.exists()
    run_prompts("--format", "prompts")
    assert len(choices(out)) == 1


def test_a_run_resumes_from_wherever_its_output_was_cut(out):
    run_prompts()
    whole, expected = out.read_bytes(), choices(out)
    second = whole.index(b"\n") + 1
    for size in [0, 1, 20, second - 2, second - 1, second, second + 60, len(whole) - 2, len(whole) - 1]:
        out.write_bytes(whole[:size])
        run_prompts()
        assert choices(out) == expected
        # Each reply has a random id, so one that was made again would differ.
        assert out.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size + 1) + 1])


def test_lines_that_are_added_later_get_their_results(tmp_path, out):
    run_prompts()
    before = out.read_bytes()
    (tmp_path / "in.txt").write_text(PROMPTS + "Five\n", "utf-8")
    output("batch", f"{MODEL}/", "in.txt", *BRIEF, "--threads", 1)
    assert out.read_bytes().startswith(before) and choices(out)[3][0] == "line-5"


def test_no_other_file_is_overwritten_or_added_to(tmp_path, out, model_copy):
    run_prompts()
    torn = out.read_bytes()[:-9]
    out.write_bytes(torn)
    assert "another MODEL" in error("batch", model_copy, "in.txt", *BRIEF)
    assert "other options" in error("batch", MODEL, "in.txt", *BRIEF, "--system", "Be brief.")
    for text in [PROMPTS.replace("Two", "2"), PROMPTS.replace("three", "3"), "One\n"]:
        (tmp_path / "in.txt").write_text(text, "utf-8")
        assert "cannot go on with in.results.jsonl" in error("batch", MODEL, "in.txt", *BRIEF)
    assert out.read_bytes() == torn
    for content in [b"notes", b"notes\n", b'{"id": 1}', b'{"id":"batch_req_0']:
        out.write_bytes(content)
        assert "not a result" in error("batch", MODEL, "in.txt", *BRIEF)
        assert out.read_bytes() == content
    assert "is the input" in error("batch", MODEL, "in.txt", "--output", "in.txt")
    assert (tmp_path / "in.txt").read_text() == "One\n"


def test_a_full_disk_loses_nothing(out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (800, 800))

    assert "cannot write" in error("batch", MODEL, "in.txt", *BRIEF, preexec_fn=limit)
    first = out.read_bytes().partition(b"\n")[0]
    run_prompts()
    assert len(choices(out)) == 3 and out.read_bytes().startswith(first)


@pytest.fixture
def stuck(tmp_path):
    """A batch of six whose fourth request outlasts any test, unless the context is short."""
    model = copy_fixture("qwen3", tmp_path, config={"max_position_embeddings": 500_000})
    limits = [2, 2, 2, None, 2, 2]
    lines = [request(i, prompt=f"{i}", max_tokens=limit, ignore_eos=True) for i, limit in enumerate(limits)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    return ["batch", model, "in.jsonl", "--device", "cpu", "--threads", 1]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_run_that_is_stopped_resumes(stuck, out, stop, status):
    with start(*stuck) as process:
        try:
            wait_until(lambda: out.exists() and out.read_bytes().count(b"\n") == 3)
            assert "another run is writing" in error(*stuck)
            process.send_signal(stop)
            assert process.wait() == status
        finally:
            process.kill()
    before = out.read_bytes()
    result = ingot(*stuck, "--context", 64)
    assert result.returncode == 0 and b"resuming after 3 of 6" in result.stderr
    assert out.read_bytes().startswith(before) and [name for name, _ in choices(out)] == list(range(6))


def test_later_requests_run_beside_a_long_one_and_a_terminal_shows_it(stuck):
    with Terminal(*stuck) as terminal:
        terminal.expect(r"\[=+ +\] +83% +5 of 6 requests")


def test_many_more_requests_than_slots(tmp_path, out):
    lines = [request(i, prompt=f"{i}", max_tokens=1 + i % 5, echo=True, n=1 + i % 3) for i in range(1500)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    output("batch", MODEL, "in.jsonl", "--max-running", 4)
    assert [name for name, said in choices(out) if said[0]["text"].startswith(str(name))] == list(range(1500))


@pytest.mark.parametrize("name", ["batch_v1_prompts.txt", "batch_v1_requests.jsonl"])
def test_stored_results_resume(tmp_path, name):
    shutil.copytree(MODEL, "model")
    shutil.copy(STORED / name, name)
    stored = (STORED / name).with_suffix(".results.jsonl")
    out = shutil.copy(stored, tmp_path / stored.name)
    options = ["--system", "Be brief.", "--max-tokens", 4, "--reasoning-effort", "none", "--stop", "q"]
    options += ["--temperature", 0.7, "--top-k", 9, "--top-p", 0.9, "--min-p", 0.1, "--seed", 1]
    options += ["--repetition-penalty", 1.1, "--presence-penalty", 1, "--frequency-penalty", 1]
    options += ["--logit-bias", "7=1", "--json-schema", '{"type": "string"}']
    result = ingot("batch", "model", name, *(options if name.endswith(".txt") else []))
    assert b"resuming after 2 of 3" in result.stderr and b"all 3 results" in result.stderr
    assert out.read_bytes().startswith(stored.read_bytes().rpartition(b"\n")[0]) and len(results(out)) == 3
