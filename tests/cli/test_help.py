"""--help, --version and shell completion."""

import re
import shlex
import shutil
import subprocess

import pytest
from ingot_command import INGOT, MODEL, ROOT, TIMEOUT, Terminal, ingot, output

COMMANDS = re.findall(r"^  ([a-z]+)  ", output("--help"), re.MULTILINE)
ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": ROOT / "tests/encoders/models/bert",
    "cross-encoder/ms-marco-MiniLM-L6-v2": ROOT / "tests/encoders/models/bert_reranker",
}


def options_of(name):
    return re.findall(r"^ +(--[a-z-]+)", output(name, "--help"), re.MULTILINE)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the examples name, and their models in the cache."""
    commit = "0" * 40
    for name, model in {ID: MODEL, **ENCODERS}.items():
        repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        shutil.copytree(model, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
    (tmp_path / "notes.txt").write_text("Iron is a metal.")
    (tmp_path / "chat.json").write_text('{"messages": [{"role": "user", "content": "Hi"}]}')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(INGOT.parent), prepend=":")
    return tmp_path


def test_the_version_names_the_devices_that_are_built_in():
    match = re.fullmatch(r"ingot \d+\.\d+\.\d+ \(devices: (.*)\)\n", output("--version"))
    for device in ["cpu", "cuda", "mlx"]:
        absent = b"not in this build" in ingot("inspect", MODEL, "--device", device).stderr
        assert (device in match[1].split(", ")) != absent


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_work(name, home):
    text = output(name, "--help")
    assert f"ingot {name}" in text.partition("Examples:")[0] and text == output("help", name)
    examples = text.partition("Examples:")[2].strip().splitlines()
    assert examples
    for example in examples:
        assert f"ingot {name}" in example
        if name == "serve":
            with Terminal(*shlex.split(example)[1:], "--port", 0) as terminal:
                terminal.expect("http://127.0.0.1:")
        else:
            example += " --max-tokens 4" if name == "run" else ""
            subprocess.run(["bash", "-ec", example], stdin=subprocess.DEVNULL, check=True, timeout=TIMEOUT)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_command_and_option(name):
    manual = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ["command-line.md", "server.md"])
    assert f"`ingot {name}" in manual
    assert [option for option in options_of(name) if not re.search(rf"{option}(?![a-z-])", manual)] == []


# Each prints what the shell offers for the line in $1.
BASH = """
source <(ingot completion bash)
read -ra COMP_WORDS <<<"${1//=/ = }"
[[ $1 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_ingot
printf '%s\\n' "${COMPREPLY[@]}"
"""
FISH = "ingot completion fish | source; complete -C $argv[1] | cut -f 1"
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell 'autoload -U compinit; compinit -uD; source <(ingot completion zsh)'
zpty -w shell 'compadd() { local -a m; [[ " $* " == *" -"[OAD]" "* ]] || builtin compadd -O m "$@"
  (($#m)) && print -l -- $^m >>offers; builtin compadd "$@" }'
zpty -w shell 'finish() { exit }; zle -N finish; bindkey ^X finish'
: >offers
zpty -w shell 'print RE""ADY'
zpty -r shell seen '*READY*'
zpty -wn shell "$1"$'\t\C-x'
while zpty -r shell seen; do :; done
cat offers
"""
SHELLS = {"bash": ["-c", BASH, "bash"], "zsh": ["-fc", ZSH, "zsh"], "fish": ["--no-config", "-c", FISH]}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, home):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")

    def offers(line):
        return set(subprocess.check_output([shell, *SHELLS[shell], line], text=True, timeout=TIMEOUT).split())

    assert offers("ingot p") == {"pull", "perplexity", "prompt"}
    assert offers("ingot run --") >= set(options_of("run"))
    assert offers("ingot serve --po") == {"--port"}
    assert offers("ingot run --po") == set()
    assert offers("ingot run folder --device c") == {"cpu", "cuda"}
    assert offers("ingot run --threads 2 Hugg") == {ID}
    assert offers("ingot perplexity folder not") == {"notes.txt"}
    assert offers("ingot prompt folder --request cha") == {"chat.json"}
    assert offers("ingot completion ") == set(SHELLS)
