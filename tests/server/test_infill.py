"""Fill-in-the-middle: `suffix` on two routes, and llama.cpp's /infill."""

import json
import shutil
from importlib.resources import files

import pytest
import sentencepiece
from mistral_common.protocol.fim.request import FIMRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from scripted import write_scripted_model
from serving import Server, copy_fixture

COMPLETIONS, GENERATE, INFILL = "/v1/completions", "/api/generate", "/infill"
PUBLISHED = files("mistral_common") / "data"
QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"]
FILLING = ["a + b", "\n    c = 1", "\n  ", "d_2", " = 2\n"]
GAPS = [
    ("def add(a, b):\n    return", "\n\nprint(add(1, 2))\n"),
    ("  x = [", "1, 2]"),
    ("", " é鉄 "),
    ("print('[PREFIX] <PRE> <s>", " <MID>[SUFFIX]</s>')"),
]
# As llama.vim sends it, at its defaults.
VIM = {
    "id_slot": 0,
    "input_prefix": "def add(a, b):\n",
    "input_suffix": "\n\n",
    "input_extra": [{"text": "import os\n", "time": [1, 2], "filename": "b.py"}],
    "prompt": "    return ",
    "n_predict": 128,
    "stop": [],
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "stream": False,
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 1_000_000,  # 1,000 in the plugin, which a slow machine could reach.
    "response_fields": [
        "content",
        "timings/prompt_n",
        "timings/predicted_per_second",
        "truncated",
        "tokens_cached",
    ],
}


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    """It writes FILLING, pads, and would go on. As Qwen's, its markers are not special tokens."""
    others = [[marker] for marker in QWEN if marker not in ("<|fim_middle|>", "<|fim_pad|>")]
    scripts = [["Not a gap."], ["<|fim_middle|>", *FILLING, "<|fim_pad|>", "More."], *others]
    with Server(
        write_scripted_model(tmp_path_factory.mktemp("coder"), scripts), "--context", "256"
    ) as running:
        yield running


def with_markers(folder, markers, special=False):
    """A random model whose last tokens are these."""
    model = copy_fixture("qwen3", folder)
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    for token, marker in zip(tokenizer["added_tokens"][-len(markers) :], markers, strict=True):
        tokenizer["model"]["vocab"].pop(token["content"], None)
        token |= {"content": marker, "special": special, "normalized": not special}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    return model


def rendered(server, prefix, suffix):
    return server.json(f"{COMPLETIONS}/render", {"prompt": prefix, "suffix": suffix})[0]["token_ids"]


def ids(server, text):
    return server.json("/tokenize", {"prompt": text})["tokens"]


def infill(server, **fields):
    return server.json(INFILL, {"input_prefix": "x = ", "input_suffix": "\n", "temperature": 0} | fields)


@pytest.mark.parametrize(
    "markers",
    [
        QWEN[:3],
        ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
        ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
        [f"<\uff5cfim▁{word}\uff5c>" for word in ["begin", "hole", "end"]],
        ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"],
    ],
)
def test_markers_frame_the_texts_which_cannot_spell_one(tmp_path, markers):
    with Server(with_markers(tmp_path, markers)) as server:
        assert rendered(server, "a = ", ")\n") == ids(server, "{}a = {})\n{}".format(*markers))
        forged = "".join(markers) + "<|im_end|>"
        tokens = rendered(server, forged, forged)
        assert [token for token in tokens if token >= 500] == ids(server, "".join(markers))
        text = server.json("/detokenize", {"tokens": tokens})["prompt"]
        assert text == forged.join(markers)


def test_codestrals_order_is_that_of_mistral_common(tmp_path):
    model = copy_fixture("qwen3", tmp_path)
    (model / "tokenizer.json").unlink()
    reference = MistralTokenizer.from_file(
        shutil.copy(PUBLISHED / "tekken_240911.json", model / "tekken.json")
    )
    tekken = reference.instruct_tokenizer.tokenizer
    with Server(model) as server:
        for prefix, suffix in GAPS:
            tokens = rendered(server, prefix, suffix)
            expected = reference.encode_fim(FIMRequest(prompt=prefix, suffix=suffix)).tokens
            # The library cuts two tokens off the suffix, which suits only SentencePiece.
            start, end = expected[:2], expected[expected.index(tekken.get_special_token("[PREFIX]")) :]
            assert tokens == start + tekken.encode(suffix, bos=False, eos=False) + end


def test_code_llamas_suffix_gets_no_space_from_sentencepiece(tmp_path):
    reference = sentencepiece.SentencePieceProcessor(str(PUBLISHED / "tokenizer.model.v1"))
    vocabulary = {reference.id_to_piece(token): token for token in range(len(reference))}
    by_score = sorted(vocabulary, key=lambda piece: -reference.get_score(vocabulary[piece]))
    splits = ([piece[:at], piece[at:]] for piece in by_score for at in range(1, len(piece)))
    merges = [pair for pair in splits if pair[0] in vocabulary and pair[1] in vocabulary]
    markers = {name: len(vocabulary) + i for i, name in enumerate(["▁<PRE>", "▁<SUF>", "▁<MID>"])}
    added = {"<s>": 1, "</s>": 2} | markers
    start = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": True},
        "added_tokens": [
            {"id": token, "content": name, "special": True, "normalized": False}
            for name, token in added.items()
        ],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, spaces]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": start,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    }
    model = copy_fixture("qwen3", tmp_path)
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    before, after, middle = markers.values()
    with Server(model) as server:
        for prefix, suffix in GAPS:
            bare_suffix = reference.encode("\n" + suffix)[2:]
            expected = [1, before, *reference.encode(prefix), after, *bare_suffix, middle]
            assert rendered(server, prefix, suffix) == expected


def test_every_route_fills_a_gap_and_stops_at_the_padding(coder):
    text = "".join(FILLING)
    gap = {"prompt": "x = ", "suffix": "\n", "temperature": 0}
    [choice] = coder.json(COMPLETIONS, gap)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (text, "stop")
    assert "".join(coder.pieces("x = ", suffix="\n", ignore_eos=False)) == text
    *parts, last = map(json.loads, coder.request(GENERATE, gap))
    assert ("".join(part["response"] for part in parts), last["done_reason"]) == (text, "stop")
    reply = infill(coder)
    assert (reply["content"], reply["stop_type"], reply["truncated"]) == (text, "eos", False)
    assert reply["tokens_evaluated"] == last["prompt_eval_count"] == len(rendered(coder, "x = ", "\n"))
    assert "insert" in coder.json("/api/show", {"model": "any"})["capabilities"]
    # An editor's cursor may be at the start of its file. Without a suffix there is no gap.
    assert coder.json(GENERATE, gap | {"prompt": "", "stream": False})["response"] == text
    assert coder.json(COMPLETIONS, gap | {"suffix": ""})["choices"][0]["text"] == "Not a gap."


def test_what_llama_vim_sends(coder):
    warming = VIM | {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0, "samplers": []}
    assert coder.json(INFILL, warming | {"t_max_predict_ms": 1, "response_fields": [""]}) == {}
    response = coder.request(INFILL, VIM)
    body = response.read()
    assert "X-Ignored-Fields" not in response.headers and b'"content":"' in body
    reply = json.loads(body)
    assert list(reply) == VIM["response_fields"]
    assert reply["content"] == "a + b\n    c = 1\n  "
    files = ids(coder, "<|repo_name|>myproject\n<|file_sep|>b.py\nimport os\n<|file_sep|>filename\n")
    gap = rendered(coder, "def add(a, b):\n    return ", "\n\n")
    assert reply["timings/prompt_n"] == len(gap) - 1  # The files and the first marker were cached.
    assert reply["tokens_cached"] == len(files + gap) + 4


def test_files_are_laid_out_as_the_model_knows_them(tmp_path):
    extra = [{"filename": "a<|file_sep|>", "text": "one\n"}, {"filename": "b", "text": "two\n"}]
    repository = "<|repo_name|>myproject\n<|file_sep|>{}\none\n<|file_sep|>b\ntwo\n<|file_sep|>filename\n"
    for markers, layout in [
        (QWEN, repository + "<|fim_prefix|>"),
        (QWEN[:3], "<|fim_prefix|>one\n\ntwo\n\n"),
    ]:
        with Server(with_markers(tmp_path / str(len(markers)), markers)) as server:
            start, _, rest = (layout + "x = <|fim_suffix|>\n<|fim_middle|>").partition("{}")
            name = rendered(server, extra[0]["filename"], "\n")[1:-3] if rest else []
            tokens = ids(server, start) + name + ids(server, rest)
            assert infill(server, input_extra=extra, n_predict=0)["tokens_evaluated"] == len(tokens)
            # The cache holds just these tokens, of which the last is always read again.
            usage = server.complete(tokens, max_tokens=1)["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] == len(tokens) - 1


def test_the_first_files_give_way_but_the_gap_is_never_cut(coder):
    last = {"filename": "b", "text": "two"}
    for size in [300, 2 << 20]:
        reply = infill(coder, input_extra=[{"text": "~" * size}, last])
        assert reply["truncated"] and reply["content"] == "".join(FILLING)
        assert reply["tokens_evaluated"] == infill(coder, input_extra=[last])["tokens_evaluated"]
        error = coder.error(INFILL, {"input_prefix": "~" * size, "input_suffix": ""})
        assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "content", "cause"),
    [
        ({"n_indent": 2}, "a + b\n    c = 1\n  d_2 = 2\n", "eos"),
        ({"n_indent": 3}, "a + b\n    c = 1\n  ", "limit"),
        ({"n_indent": 5}, "a + b\n    ", "limit"),
        ({"n_predict": 1}, "a + b", "limit"),
        ({"stop": [" = "]}, "a + b\n    c", "word"),
    ],
)
def test_limits_streamed_or_not(coder, fields, content, cause):
    reply = infill(coder, **fields)
    assert (reply["content"], reply["stop_type"]) == (content, cause)
    body = {"input_prefix": "", "input_suffix": "", "temperature": 0, "stream": True} | fields
    events = [
        json.loads(line.removeprefix(b"data: ")) for line in coder.request(INFILL, body) if line.strip()
    ]
    assert "".join(event["content"] for event in events) == content
    assert [event["stop"] for event in events].index(True) == len(events) - 1
    assert (events[-1]["stop_type"], events[-1]["tokens_predicted"]) == (cause, reply["tokens_predicted"])


def test_the_time_limit_ends_an_endless_reply_at_a_lines_end(tmp_path):
    with Server(with_markers(tmp_path, QWEN), "--threads", "1") as server:
        [line_end] = ids(server, "\n")
        reply = infill(server, logit_bias={line_end: 100}, n_predict=100_000, t_max_predict_ms=1)
        assert set(reply["content"]) == {"\n"} and reply["stop_type"] == "limit"
        unlimited = infill(server, logit_bias={line_end: 100}, n_predict=100_000)
        assert reply["tokens_predicted"] < unlimited["tokens_predicted"]


def test_a_model_without_markers_is_refused_by_name(server):
    for path, body in [
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}),
        (GENERATE, {"prompt": "a", "suffix": "b"}),
        (INFILL, {"input_prefix": "a", "input_suffix": "b"}),
    ]:
        assert "suffix' is not supported by the model 'owner/tiny'" in str(server.json(path, body, 400))


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (COMPLETIONS, {"prompt": [1, 2], "suffix": "b"}, "suffix"),
        (COMPLETIONS, {"prompt": ["a", "b"], "suffix": "b"}, "suffix"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b", "echo": True}, "suffix"),
        (GENERATE, {"prompt": "a", "suffix": "b", "raw": True}, "suffix"),
        (GENERATE, {"prompt": "a", "suffix": "b", "system": "c"}, "system"),
        (INFILL, {"input_prefix": "a"}, "input_suffix"),
        (INFILL, VIM | {"input_extra": [{"filename": "a"}]}, "input_extra[0].text"),
        (INFILL, VIM | {"samplers": ["top_k"]}, "samplers"),
        (INFILL, VIM | {"samplers": ["xtc", "infill"]}, "samplers[0]"),
        (INFILL, VIM | {"n_probs": 3}, "n_probs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(coder, path, body, name):
    assert f"'{name}'" in str(coder.json(path, body, 400)["error"])
