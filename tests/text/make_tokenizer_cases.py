#!/usr/bin/env python3
"""Write tokenizer_cases.json: small tokenizers with each family's pipeline, and what `tokenizers` makes of
awkward texts with them."""

import base64
import io
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
OTHER = r" ?[^\s\p{L}\p{N}]+"
LLAMA3 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", OTHER + r"[\r\n]*", SPACES]
QWEN2 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", OTHER + r"[\r\n]*", SPACES]
QWEN35 = [CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", SPACES]
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
TEKKEN = [*CASED, r"\p{N}", OTHER + r"[\r\n/]*", SPACES]
GPT_OSS = [*(f"{word}{CONTRACTION}?" for word in CASED), r"\p{N}{1,3}", OTHER + r"[\r\n/]*", SPACES]

VISIBLE = (
    "the The THE theThe thing and a it's I'LL 'Re '\u017f 1 12345 3.14 ... !? // $+ _ - < > <0x41> "
    "<s> </s> <s <l> <r> <lr> word wordy <n> <n>> caf\u00e9 cafe\u0301 \u2581 \u2581\u2581 \u0120 "
    "\u4f60\u597d \u0663\u00b2\u2167 \u01c5 \U0001f600 \u0915\u093f \ufb01 \u212b \u24b6 \u1100\u1161"
)
CHARACTERS = "\u11a7\u11a8\u0301\u0323\u200d\ufeff\ufffd\0\x1c    "
FRAGMENTS = [
    *VISIBLE.split(),
    *CHARACTERS,
    "  ",
    "     ",
    "\n",
    "\n\n",
    "\r\n",
    *"\t\x85\xa0\u180e\u2028\u3000",
]


def step(kind: str, **options: Any) -> Json:
    return {"type": kind, **options}


def byte_level(use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    return step("ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex)


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def pre(*steps: Json) -> Json:
    return {"pre_tokenizer": step("Sequence", pretokenizers=list(steps))}


def words(alternatives: list[str]) -> Json:
    return pre(split({"Regex": "|".join(alternatives)}), byte_level())


def replace(old: str, new: str) -> Json:
    return step("Replace", pattern={"String": old}, content=new)


def metaspace(scheme: str, splits: bool) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def template(*names: str) -> Json:
    pieces = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in names]
    special = {name: {"id": name, "ids": [i], "tokens": [name]} for i, name in enumerate(["<s>", "</s>"], 1)}
    return step("TemplateProcessing", single=pieces, pair=pieces, special_tokens=special)


def added_tokens() -> list[Json]:
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    tokens = {
        "<s>": "special",
        "</s>": "special rstrip",
        "<l>": "lstrip",
        "<r>": "rstrip",
        "<lr>": "lstrip rstrip",
        "word": "single_word",
        "<n>": "normalized",
        "<n>>": "normalized rstrip",
        "caf\u00e9": "normalized single_word",
        "     ": "normalized",
    }
    return [{"id": 0, "content": text, **{f: f in on.split() for f in flags}} for text, on in tokens.items()]


def byte_level_variants() -> dict[str, Json]:
    """Merge patches (RFC 7386) for a byte-level tokenizer."""
    variants = {
        "gpt2": pre(byte_level(True)),
        "prefix_space": pre(byte_level(True, True)),
        "smollm": pre(step("Digits", individual_digits=True), byte_level(True)),
        "punctuation": pre(step("Punctuation"), step("Digits", individual_digits=False), byte_level()),
        "llama3": {
            **words(LLAMA3),
            "model": {"ignore_merges": True},
            "post_processor": step("Sequence", processors=[byte_level(), template("<s>", "A")]),
        },
        "qwen2": {**words(QWEN2), "normalizer": step("NFC")},
        "qwen3_5": {**words(QWEN35), "normalizer": step("NFC")},
        "tekken": words(TEKKEN),
        "gpt_oss": words(GPT_OSS),
        "empty_matches": pre(split({"Regex": r"e*"}, "MergedWithNext"), byte_level()),
        **{form: {**pre(byte_level()), "normalizer": step(form)} for form in ["NFD", "NFKC", "NFKD"]},
    }
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in [False, True]:
            name = behavior + "_inverted" * invert
            variants[name] = pre(split({"Regex": r"[\sh]"}, behavior, invert), byte_level())
    return {name: {"decoder": byte_level(), **patch} for name, patch in variants.items()}


def fallback_variants() -> dict[str, Json]:
    """Merge patches for a tokenizer in SentencePiece's style."""
    unstripped = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
    stripped = step("Sequence", decoders=[*unstripped, step("Strip", content=" ", start=1, stop=0)])
    return {
        "llama2": {
            "normalizer": step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace(" ", "▁")]),
            "post_processor": template("<s>", "A", "</s>"),
            "decoder": stripped,
        },
        "mistral": {**pre(metaspace("first", False)), "decoder": stripped},
        "gemma": {
            "normalizer": replace(" ", "▁"),
            **pre(split({"String": " "}, "MergedWithPrevious")),
            "decoder": step("Sequence", decoders=unstripped),
        },
        "metaspace_always": {**pre(metaspace("always", True)), "decoder": metaspace("always", True)},
        "metaspace_never": {**pre(metaspace("never", True)), "decoder": metaspace("never", True)},
        "first_after_split": pre(split({"String": "the"}, "Removed"), metaspace("first", True)),
        "fused_unknown": {"model": {"byte_fallback": False}},
        "single_unknown": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "dropped_unknown": {"model": {"byte_fallback": False, "unk_token": None}},
    }


def word_piece_variants() -> dict[str, Json]:
    """Merge patches for a tokenizer in BERT's style."""

    def bert(lowercase: bool, clean: bool = True, **more: Any) -> Json:
        options = {"clean_text": clean, "handle_chinese_chars": clean, "lowercase": lowercase}
        return {"normalizer": step("BertNormalizer", **options, **more)}

    ends = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    variants = {
        "bert_uncased": {**bert(True), "post_processor": step("BertProcessing", **ends)},
        "bert_cased": {**bert(False), "post_processor": template("<s>", "A", "</s>")},
        "bert_accents_kept": bert(True, strip_accents=False),
        "bert_unclean": bert(False, clean=False, strip_accents=True),
        "short_words": {
            "normalizer": step("Lowercase"),
            "model": {"max_input_chars_per_word": 4},
            "decoder": step("WordPiece", prefix="##", cleanup=False),
            "post_processor": step("RobertaProcessing", **ends, trim_offsets=True, add_prefix_space=False),
        },
    }
    common = {**pre(step("BertPreTokenizer")), "decoder": step("WordPiece", prefix="##", cleanup=True)}
    return {name: {**common, **patch} for name, patch in variants.items()}


def character_map() -> str:
    """SentencePiece compiles these rules, of which some have several characters or give none."""
    rules = [
        "FB01\t66 69",
        "212B\tC5",
        "65 301\tE9",
        "A0\t20",
        "3000\t20",
        "9\t20",
        "A\t20",
        "FEFF\t",
        "B2\t32",
    ]
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(rules) + "\n")
        file.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]),
            model_writer=model,
            model_type="char",
            normalization_rule_tsv=file.name,
            minloglevel=2,
        )
    table = sentencepiece_model_pb2.ModelProto.FromString(
        model.getvalue()
    ).normalizer_spec.precompiled_charsmap
    return base64.b64encode(table).decode()


def unigram_variants() -> dict[str, Json]:
    """Merge patches for a tokenizer in XLM-RoBERTa's style."""
    mapped = step("Precompiled", precompiled_charsmap=character_map())
    stripped = step("Strip", strip_left=False, strip_right=True)
    variants = {
        "xlm_roberta": {"normalizer": mapped, **pre(step("WhitespaceSplit"), metaspace("always", True))},
        "unigram_stripped": {
            "normalizer": step("Sequence", normalizers=[mapped, stripped]),
            **pre(metaspace("always", True)),
        },
        "unigram_unsplit": pre(metaspace("first", False)),
    }
    return {name: {"decoder": metaspace("always", True), **patch} for name, patch in variants.items()}


def patched(base: Json, patch: Json) -> Json:
    return {**base, **patch, "model": {**base["model"], **patch.get("model", {})}}


def random_text(rng: random.Random, fragments: int) -> str:
    return "".join(rng.choices(FRAGMENTS, k=fragments))


def train(corpus: list[str], fallback: bool) -> Json:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=fallback))
    special = ["<unk>", "<s>", "</s>"]
    if fallback:
        corpus = [text.replace(" ", "▁") for text in corpus]
        special += [f"<0x{byte:02X}>" for byte in range(256)]
        options: Json = {"limit_alphabet": 30}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=special, show_progress=False, **options)
    tokenizer.train_from_iterator(corpus, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    if fallback:
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    else:
        model["vocab"]["thing"] = model["vocab"].get("thing", len(model["vocab"]))  # No merge leads to it.
    return {"model": model, "added_tokens": added_tokens()}


def train_pieces(corpus: list[str], unigram: bool) -> Json:
    options: Json = {"vocab_size": 200, "special_tokens": ["<unk>", "<s>", "</s>"], "show_progress": False}
    if unigram:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        # It never sees these characters, so they are unknown.
        corpus = [text.translate(dict.fromkeys(map(ord, "\u4f60\u597d\U0001f600"))) for text in corpus]
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    else:
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(limit_alphabet=55, **options)
    tokenizer.train_from_iterator(corpus, trainer)
    # BERT's normalizer and Strip would leave nothing of a token of spaces.
    added = [token for token in added_tokens() if token["content"].strip()]
    return {"model": json.loads(tokenizer.to_str())["model"], "added_tokens": added}


def record(document: Json, texts: list[str]) -> list[Json]:
    tokenizer = Tokenizer.from_str(json.dumps(document))
    encoded = [tokenizer.encode(text).ids for text in texts]
    return [{"ids": ids, "decoded": tokenizer.decode(ids, skip_special_tokens=False)} for ids in encoded]


def main() -> None:
    rng = random.Random(0)
    corpus = [random_text(rng, 20) for _ in range(500)]
    texts = ["", " ", "thing", "<s>the <l> a</s>  word, wordy", " ".join(FRAGMENTS)]
    texts += [random_text(rng, 16) for _ in range(8)]
    bases = {"byte_level": train(corpus, False), "fallback": train(corpus, True)}
    bases |= {"word_piece": train_pieces(corpus, False), "unigram": train_pieces(corpus, True)}
    families = {
        "byte_level": byte_level_variants(),
        "fallback": fallback_variants(),
        "word_piece": word_piece_variants(),
        "unigram": unigram_variants(),
    }
    variants = {
        name: {"base": base, "patch": patch, "expected": record(patched(bases[base], patch), texts)}
        for base, patches in families.items()
        for name, patch in patches.items()
    }
    cases = json.dumps(
        {"texts": texts, "bases": bases, "variants": variants}, ensure_ascii=False, separators=(",", ":")
    )
    Path(__file__).with_name("tokenizer_cases.json").write_text(cases + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
