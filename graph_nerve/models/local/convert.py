"""Converting Llama and SmolLM3 safetensors and their tokenizer to a GGUF file, with no PyTorch."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from gguf import TokenType
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from graph_nerve.core.errors import SetupError
from graph_nerve.models.local.progress import ProgressBar

# SmolLM3 is Llama with some layers unrotated, which llama.cpp knows by the architecture's name.
_QUANTISATIONS = {"llama": "Q8_0", "smollm3": "Q4_0"}
_VOCABULARY_TENSORS = ("token_embd.weight", "output.weight")  # They suffer most at four bits.


def read_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    try:
        config: dict[str, Any] = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise SetupError(f"can't read {file}: check that it is there and whole ({error})") from None
    if config.get("model_type") not in tuple(_QUANTISATIONS):
        raise SetupError(
            f"only Llama-architecture and SmolLM3 models can be converted, and its config.json "
            f"says '{config.get('model_type', 'nothing')}': name a GGUF file or repository of it"
        )
    return config


def convert(folder: Path, target: Path) -> None:
    config = read_config(folder)
    quantisation = _QUANTISATIONS[config["model_type"]]
    writer = gguf.GGUFWriter(target, config["model_type"], use_temp_file=True)
    try:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
        _add_shape(writer, config)
        _add_vocabulary(writer, folder, config)
        factors = _rope_factors(config)
        if factors is not None:
            writer.add_tensor("rope_freqs.weight", factors)
        for name, tensor in _tensors(folder, config):
            if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
                chosen = "Q8_0" if name in _VOCABULARY_TENSORS else quantisation
                kind = gguf.GGMLQuantizationType[chosen]
                writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
            else:
                writer.add_tensor(name, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        with target.open("rb") as written:
            os.fsync(written.fileno())
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        cure = "check that its files are whole and the disk has room"
        raise SetupError(f"can't convert the model in {folder}: {cure} ({error!r})") from error


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    scaling = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10_000), **scaling}


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])


def _rope_factors(config: dict[str, Any]) -> NDArray[np.float32] | None:
    """Returns Llama 3's RoPE factors: stretch long wavelengths, keep short ones, blend the rest."""
    rope = _rope(config)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    if kind != "llama3":
        raise SetupError(f"can't convert '{kind}' RoPE scaling: name a GGUF file of this model")
    size = _head_size(config)
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    blend = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / ((1 - blend) / rope["factor"] + blend), dtype=np.float32)


def _tensors(folder: Path, config: dict[str, Any]) -> Iterator[tuple[str, NDArray[np.float32]]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    shards = [safe_open(file, "numpy") for file in sorted(folder.glob("model*.safetensors"))]
    entries = [(shard, key) for shard in shards for key in shard.keys()]  # noqa: SIM118
    if not entries:
        raise ValueError("it has no model*.safetensors")
    for shard, key in ProgressBar(entries, "Converting the model, once", unit="tensors"):
        if key.endswith("inv_freq"):
            continue
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ValueError(f"{key} is not a tensor of the Llama architecture")
        tensor = shard.get_tensor(key).astype(np.float32)
        if ".q_proj." in key or ".k_proj." in key:
            # llama.cpp rotates neighbouring pairs; Transformers pairs the two halves of a head.
            halves = tensor.reshape(-1, 2, _head_size(config) // 2, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        yield name, tensor


_UNKNOWN_TOKENIZER = "can't convert this model's tokenizer: name a GGUF file or repository of it"


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    if tokenizer["model"].get("type", "BPE") != "BPE":
        raise SetupError(_UNKNOWN_TOKENIZER)
    is_sentencepiece = tokenizer["model"].get("byte_fallback", False)  # As in Llama 2.
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [TokenType.UNUSED] * len(tokens)
    for token, number in tokenizer["model"]["vocab"].items():
        is_byte = is_sentencepiece and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[number] = token
        kinds[number] = TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_tokenizer_model("llama" if is_sentencepiece else "gpt2")
    writer.add_tokenizer_pre("default" if is_sentencepiece else _pre_tokenizer(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if is_sentencepiece:
        # A score only gives the order of merging, and the pieces are numbered in that order.
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    special = gguf.SpecialVocab(folder, load_merges=not is_sentencepiece)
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
    raise SetupError(_UNKNOWN_TOKENIZER)
