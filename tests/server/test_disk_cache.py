"""--cache-dir, across processes that stop, are killed, run out of disk or share a folder."""

import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import serving
from serving import FIXTURES, INGOT, PATIENCE_SECONDS, Server, budget_for_two, prompt_of, wait_until

MODEL = FIXTURES / "qwen3_5"  # It has pages, recurrent state and a draft layer.
SMALL = ["--threads", "1", "--context", "512", "--max-running", "2"]
LENGTH = 300
SEEDS = range(1, 7)


def entries(folder):
    return sorted(folder.glob("ingot-prefixes/*.kv"))


def ask(server, seed=1, **options):
    """The tokens that came from a cache, and the reply with its logprobs."""
    reply = server.complete(prompt_of(LENGTH, seed), max_tokens=8, logprobs=2, **options)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


def keeping(folder, *options, **popen):
    return Server(MODEL, *SMALL, "--cache-dir", str(folder), *options, **popen)


@pytest.fixture(scope="module")
def cold():
    with Server(MODEL, *SMALL) as server:
        return {seed: ask(server, seed)[1] for seed in SEEDS}


def test_a_restart_gives_the_same_bits_to_the_same_caller_alone(tmp_path, cold):
    with keeping(tmp_path) as server:
        assert ask(server, user="ann") == (0, cold[1])
    with keeping(tmp_path) as server:
        assert ask(server, user="bob") == (0, cold[1])
        assert ask(server, user="ann") == (LENGTH - 1, cold[1])


def test_run_has_written_all_when_it_exits_and_replaces_what_is_damaged(tmp_path):
    def run():
        command = [INGOT, "run", MODEL, "--device", "cpu", "--cache-dir", tmp_path, "--logprobs", "2"]
        command += ["--max-tokens", "2", "--temperature", "0", "--raw"]
        text = "".join(f"{number} and " for number in range(60)).encode()
        return subprocess.run(
            command, input=text, capture_output=True, check=True, timeout=PATIENCE_SECONDS
        ).stdout

    first = run()
    sizes = {file: file.stat().st_size for file in entries(tmp_path)}
    assert len(sizes) > 4
    assert run() == first
    for file in sizes:
        file.write_bytes(b"cut")
    assert run() == first
    assert sum(file.stat().st_size == size for file, size in sizes.items()) > 4


def test_a_kill_loses_nothing_but_cache(tmp_path, cold):
    for written in (1, 15, 30):
        folder = tmp_path / str(written)
        server = keeping(folder).__enter__()
        try:
            body = {"max_tokens": 8, **serving.GREEDY}
            connections = [
                server.begin("/v1/completions", {"prompt": prompt_of(LENGTH, s), **body}) for s in SEEDS
            ]
            wait_until(lambda: len(entries(folder)) >= written)  # noqa: B023
        finally:
            server.process.kill()
            server.process.wait()
            server.folder.cleanup()
        for connection in connections:
            connection.close()
        with keeping(folder) as server:
            assert {seed: ask(server, seed)[1] for seed in SEEDS} == cold
        assert {file.name for file in (folder / "ingot-prefixes").iterdir() if file.suffix != ".kv"} == {
            "ledger"
        }


def test_a_full_disk_loses_nothing_but_cache(tmp_path, cold):
    with keeping(tmp_path) as server:
        ask(server, 1)
    before = entries(tmp_path)
    limit = min(file.stat().st_size for file in before) - 1
    with keeping(
        tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    ) as server:
        assert server.metric("failed_disk_writes_total") == 0
        assert ask(server, 2) == (0, cold[2])
        assert ask(server, 1) == (LENGTH - 1, cold[1])
        wait_until(lambda: server.metric("failed_disk_writes_total") > 0)
    assert entries(tmp_path) == before and not (tmp_path / "ingot-prefixes/unfinished").exists()


def test_two_servers_share_a_folder_and_its_limit(tmp_path, cold):
    with keeping(tmp_path / "one") as server:
        ask(server)
    limit = 3 * sum(file.stat().st_size for file in entries(tmp_path / "one"))
    folder, size = tmp_path / "shared", ["--cache-dir-size", str(limit)]
    with keeping(folder, *size) as first, keeping(folder, *size) as second, ThreadPoolExecutor() as pool:
        asked = [(seed, pool.submit(ask, server, seed)) for seed in SEEDS for server in (first, second)]
        assert all(reply.result()[1] == cold[seed] for seed, reply in asked)
    assert limit / 2 < sum(file.stat().st_size for file in entries(folder)) <= limit
    with keeping(folder, *size) as first:
        with keeping(folder, *size) as second:
            ask(second, user="ann")
        assert ask(first, user="ann") == (LENGTH - 1, cold[1])


def test_a_model_that_was_unloaded_finds_its_prompts_again(tmp_path):
    models = [str(FIXTURES / name) for name in ("llama", "qwen3", "qwen2")]
    options = [*models, *SMALL, "--memory", budget_for_two(*models, *SMALL), "--cache-dir", str(tmp_path)]
    with Server(*options) as server:
        first = [ask(server, model=model) for model in models]
        assert [cached for cached, _ in first] == [0, 0, 0]
        assert [ask(server, model=model) for model in models] == [(LENGTH - 1, reply) for _, reply in first]
        assert server.log().count("unloading") >= 3


@pytest.mark.skipif(sys.platform != "linux", reason="it edits an ELF file")
def test_another_build_shares_nothing_even_if_its_linker_gave_it_no_id(tmp_path, monkeypatch, cold):
    program = Path(INGOT).read_bytes()
    note = program.index(b"\3\0\0\0GNU\0")  # Its type and name, and then the id.
    copy = Path(shutil.copy(INGOT, tmp_path))
    monkeypatch.setattr(serving, "INGOT", str(copy))
    for flipped in ([], [note + 8], [note + 1], [note + 1, note + 8]):
        edited = bytearray(program)
        for place in flipped:
            edited[place] ^= 1
        copy.write_bytes(edited)
        for cached in (0, LENGTH - 1):
            with keeping(tmp_path / "cache") as server:
                assert ask(server) == (cached, cold[1])


def test_a_folder_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    def refusal(*options):
        done = subprocess.run(
            [INGOT, "serve", MODEL, "--port", "0", *options], capture_output=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode != 0
        return done.stderr.decode()

    (tmp_path / "file").touch()
    assert f"cannot keep the prefix cache in {tmp_path / 'file'}" in refusal("--cache-dir", tmp_path / "file")
    assert "expected a folder" in refusal("--cache-dir", "")
    assert "but no folder" in refusal("--cache-dir-size", "1G")
