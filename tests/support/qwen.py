"""A tiny Qwen3.5 with random weights and the real chat template, as a GGUF file."""

from pathlib import Path

import gguf
import numpy as np

TEMPLATE = (Path(__file__).parents[1] / "fixtures/qwen3.5/chat_template.jinja").read_text()
CONTROL = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|vision_start|>"]
ADDED = [f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")]


def write_qwen(path, width=32):
    """Writes one recurrent layer and one of attention."""
    plain = [*gguf.vocab.bytes_to_unicode().values(), "ab"]
    tokens = [*CONTROL, *ADDED, *plain]
    writer = gguf.GGUFWriter(path, "qwen35")
    sizes = {
        "context_length": 8192,
        "embedding_length": width,
        "feed_forward_length": width,
        "block_count": 2,
        "full_attention_interval": 2,
        "attention.head_count": 1,
        "attention.head_count_kv": 1,
        "rope.dimension_count": 8,
        "ssm.conv_kernel": 4,
        "ssm.inner_size": width,
        "ssm.state_size": width,
        "ssm.time_step_rank": 1,
        "ssm.group_count": 1,
    }
    for key, size in sizes.items():
        writer.add_uint32(f"qwen35.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_sections([2, 1, 1, 0])
    writer.add_sampling_temp(1.0)  # Its maker's setting for thinking.
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL] * len(CONTROL)
        + [kinds.USER_DEFINED] * len(ADDED)
        + [kinds.NORMAL] * len(plain)
    )
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(1)
    writer.add_add_bos_token(False)
    writer.add_chat_template(TEMPLATE)
    square = width, width
    both = {"attn_norm": width, "post_attention_norm": width}
    both |= dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], square)
    recurrent = {"attn_qkv": (3 * width, width), "ssm_conv1d": (3 * width, 4), "ssm_norm": width}
    recurrent |= dict.fromkeys(["attn_gate", "ssm_out"], square)
    recurrent |= dict.fromkeys(["ssm_alpha", "ssm_beta"], (1, width))
    attention = {"attn_q": (2 * width, width), "attn_q_norm": width, "attn_k_norm": width}
    attention |= dict.fromkeys(["attn_k", "attn_v", "attn_output"], square)
    shapes = {"token_embd": (len(tokens), width), "output_norm": width}
    for number, layer in enumerate([recurrent, attention]):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in (both | layer).items()}
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.normal(size=shape) for name, shape in shapes.items()}
    tensors |= {"blk.0.ssm_a": -np.ones(1), "blk.0.ssm_dt.bias": np.ones(1)}
    # It favours ASCII, because llama.cpp refuses a reply that is not UTF-8.
    tensors["output.weight"] = random.normal(size=(len(tokens), width))
    tensors["output.weight"][[len(token) > 1 or not token.isascii() for token in tokens]] = 0
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.astype(np.float32))
    save(writer)
    return path


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
