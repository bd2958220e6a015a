"""A real model, served by llama.cpp, through llm-api.toml. Needs llama-server on the PATH, and Hugging Face's hub."""

import json
import urllib.request
from pathlib import Path

import gguf
import numpy as np
import pytest
from conftest import eventually, free_port
from huggingface_hub import snapshot_download
from llm import MESSAGES, gateway_to
from safetensors import deserialize

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def convert(folder, target):
    """Writes a Llama network in llama.cpp's format, whose own converter needs PyTorch."""
    config, tokenizer = (json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    out = gguf.GGUFWriter(target, "llama")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(heads["q_proj"])
    out.add_head_count_kv(heads["k_proj"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):
        # A bfloat16 is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, and Transformers the two halves of a head.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        out.add_tensor(names.get_name(name, (".weight",)), values.astype("<f2") if values.ndim > 1 else values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


@pytest.fixture
def gateway(start, serve_text, tmp_path):
    model, port = tmp_path / "model.gguf", free_port()
    convert(Path(snapshot_download(MODEL, allow_patterns=["*config.json", "tokenizer.json", "model.*"])), model)
    start("llama-server", "--model", model, "--port", str(port), "--ctx-size", "1024", "--threads", "1")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    eventually(lambda: direct.open(f"http://127.0.0.1:{port}/health")).close()
    model.unlink()
    with gateway_to(serve_text, port) as gateway:
        yield gateway


def test_a_stream_that_keeps_breaking_is_the_unbroken_answer_and_costs_what_the_server_says(gateway):
    def with_breaks(words):
        for number, word in enumerate(words):
            if number % 8 == 1:
                gateway.network.cut()
            yield word or ""

    ask = {"model": "small", "messages": MESSAGES, "max_tokens": 24}
    ask["extra_body"] = {"temperature": 0, "cache_prompt": False}
    whole = gateway.openai().chat.completions.create(**ask)
    chunks = gateway.openai().chat.completions.create(**ask, stream=True)
    texts = ["".join(with_breaks(chunk.choices[0].delta.content for chunk in chunks))]
    with gateway.anthropic().messages.stream(**ask) as stream:
        texts.append("".join(with_breaks(stream.text_stream)))
        usage = stream.get_final_message().usage

    assert texts == [whole.choices[0].message.content] * 2 and whole.usage.completion_tokens > 8
    inputs = 2 * whole.usage.prompt_tokens + usage.input_tokens + (usage.cache_read_input_tokens or 0)
    outputs = 2 * whole.usage.completion_tokens + usage.output_tokens
    assert gateway.billed(3) == [inputs, outputs, usage.cache_read_input_tokens or 0, 0]
