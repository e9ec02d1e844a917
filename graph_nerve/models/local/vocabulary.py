"""Writing a Hugging Face tokenizer into a GGUF file."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from graph_nerve.core.errors import SetupError

_UNKNOWN = "can't convert this model's tokenizer: name a GGUF file or repository of it"


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    if tokenizer["model"].get("type", "BPE") != "BPE":
        raise SetupError(_UNKNOWN)
    pieces = tokenizer["model"].get("byte_fallback", False)  # SentencePiece, as in Llama 2.
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [TokenType.UNUSED] * len(tokens)
    for token, number in tokenizer["model"]["vocab"].items():
        is_byte = pieces and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[number], kinds[number] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_tokenizer_model("llama" if pieces else "gpt2")
    writer.add_tokenizer_pre("default" if pieces else _pre_tokenizer(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if pieces:
        # A score only gives the order of merging, and the pieces are numbered in that order.
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    special = gguf.SpecialVocab(folder, load_merges=not pieces)
    if config["model_type"] == "smollm3":  # It has Llama 3's tokenizer, but no opening token.
        special.add_special_token["bos"] = False
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """Returns llama.cpp's name for the way that text is split before merging."""
    described = tokenizer["pre_tokenizer"] or {"type": "none"}
    steps = described.get("pretokenizers", [described])
    kinds = [step["type"] for step in steps]
    if kinds == ["Digits", "ByteLevel"]:
        return "smollm"
    if kinds == ["ByteLevel"]:
        return "gpt-2"
    if kinds == ["Split", "ByteLevel"] and r"\p{N}{1,3}" in steps[0]["pattern"].get("Regex", ""):
        return "llama-bpe"
    raise SetupError(_UNKNOWN)
