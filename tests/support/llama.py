"""A tiny Llama with random weights, as a Hugging Face folder."""

import json

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

WIDTH = 32
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_llama(folder):
    specials = ["<|im_start|>", "<|im_end|>"]
    tokens = [*specials, *gguf.vocab.bytes_to_unicode().values(), "ab"]
    config = {
        "model_type": "llama",
        "vocab_size": len(tokens),
        "max_position_embeddings": 2048,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "rms_norm_eps": 1e-5,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = {
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": ["a b"]},
        "added_tokens": [{"id": n, "content": t, "special": True} for n, t in enumerate(specials)],
        "pre_tokenizer": {"type": "ByteLevel"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML}))
    square = [f"self_attn.{x}_proj" for x in "qkvo"] + [
        f"mlp.{x}_proj" for x in ("gate", "up", "down")
    ]
    shapes = {
        "embed_tokens": (len(tokens), WIDTH),
        "norm": WIDTH,
        "layers.0.input_layernorm": WIDTH,
        "layers.0.post_attention_layernorm": WIDTH,
    } | {f"layers.0.{name}": (WIDTH, WIDTH) for name in square}
    random = np.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": random.normal(size=shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    # It favours ASCII, because llama.cpp refuses a reply that is not UTF-8.
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    tensors["lm_head.weight"][[not token.isascii() for token in tokens]] = 0
    save_file(tensors, folder / "model.safetensors")
