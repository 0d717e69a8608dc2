"""A tekken.json gives the ids that mistral-common gives."""

import base64
import json
import random
import shutil
from importlib.resources import files

import pytest
from ingot_command import FIXTURES, ROOT, error, output
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

PUBLISHED = files("mistral_common") / "data/tekken_240911.json"
SPECIAL = ["<unk>", "<s>", "</s>", "[THINK]"]


def ids(folder, text, *options):
    return json.loads(output("tokenize", folder, *options, stdin=text.encode()))


def small_file(words=(), size=None):
    tokens = [bytes([byte]) for byte in range(256)] + [word.encode() for word in words]
    config = {"pattern": r" ?\p{L}+|\s+|[^\s\p{L}]+", "default_num_special_tokens": 8, "version": "v13"}
    return {
        "config": config | {"num_vocab_tokens": len(tokens), "default_vocab_size": size or len(tokens) + 8},
        "special_tokens": [{"rank": r, "token_str": t, "is_control": True} for r, t in enumerate(SPECIAL)],
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
            for rank, token in enumerate(tokens)
        ],
    }


def save(folder, document):
    (folder / "tekken.json").write_text(json.dumps(document))
    return folder / "tekken.json"


def test_a_published_file(tmp_path):
    shutil.copy(PUBLISHED, tmp_path / "tekken.json")
    reference = Tekkenizer.from_file(tmp_path / "tekken.json")
    rng = random.Random(0)
    pieces = [reference.id_to_piece(rng.randrange(1000, reference.n_words)) for _ in range(20000)]
    runs = [character * count for character in " \n\t-=*a0\u3000" for count in range(1, 70)]
    text = (ROOT / "docs/architecture.md").read_text("utf-8") + "".join(pieces) + "x".join(runs)
    expected = reference.encode(text, bos=True, eos=False)
    special = ["[INST]", "[TOOL_CONTENT]", "<SPECIAL_999>"]
    assert ids(tmp_path, text + "".join(special)) == expected + list(
        map(reference.get_special_token, special)
    )


@pytest.mark.parametrize("seed", range(5))
def test_ranks_in_any_order_and_tokens_that_no_merge_makes(tmp_path, seed):
    rng = random.Random(seed)

    def word(most):
        return "".join(rng.choices("ab", k=rng.randint(2, most)))

    words = list(dict.fromkeys(word(6) for _ in range(100)))
    reference = Tekkenizer.from_file(save(tmp_path, small_file(words, size=256 + 8 + len(words) - 3)))
    text = "\n".join(word(20) for _ in range(2000))
    assert ids(tmp_path, text, "--no-special") == reference.encode(text, bos=False, eos=False)


def test_a_model_runs_with_it_and_its_template_gets_the_special_tokens(tmp_path):
    model = shutil.copytree(
        FIXTURES / "mistral", tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*")
    )
    save(model, small_file(["Hi", "é"]))
    (model / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")
    chat = b'{"messages": [{"role": "user", "content": "Hi"}]}'
    assert ids(model, output("prompt", model, "--request", "-", stdin=chat), "--no-special") == [1, 264, 2]
    assert output("run", model, "Hi", "--max-tokens", 2, "--logit-bias", "265=100") == "éé\n"
    output("quantize", model, tmp_path / "copy", "--group-size", 32)
    assert ids(tmp_path / "copy", "[THINK]Hi") == [1, 3, 264]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file["vocab"][7].update(rank=8), "vocab[7].rank"),
        (lambda file: file["vocab"][7].update(token_bytes="YQ=="), "must be the byte 7"),
        (lambda file: file["vocab"][256].update(token_bytes="?"), "in base64"),
        (lambda file: file["vocab"][256].update(token_bytes="YWFh" * 100), "1 to 256 bytes"),
        (lambda file: file["vocab"][256].update(token_bytes="YQ=="), "must differ"),
        (lambda file: file["vocab"].pop(), "must have the 257 tokens"),
        (lambda file: file["special_tokens"][3].update(token_str="<s>"), "spelled as another"),
        (lambda file: file["special_tokens"][1].update(token_str="<b>"), "must have <s>"),
        (lambda file: file.pop("special_tokens"), "v7 or earlier"),
        (lambda file: file["config"].update(default_num_special_tokens=2**30), "default_num_special_tokens"),
        (lambda file: file["config"].update(pattern="("), "pattern"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, cause):
    change(file := small_file(["Hi"]))
    save(tmp_path, file)
    line = error("tokenize", tmp_path, stdin=b"Hi")
    assert "tekken.json" in line and cause in line
