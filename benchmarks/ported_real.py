"""Measure `check_model` on real ports: PaddleNLP's and PaddleFormers' models against Hugging Face's.

python benchmarks/ported_real.py [FAMILY...] [smollm] [--verbose]

docs/benchmarks.md says what to install. Each family is checked as it is, and then with mistakes planted in it.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import re
import resource
import subprocess
import sys
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import paddle
import torch
import transformers

import opdiff

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
DECODER = SIZES | {
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "max_position_embeddings": 64,
}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER_NAMES = {
    "layers": "layer", "self_attn.q_proj": "attention.self.query", "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value", "self_attn.out_proj": "attention.output.dense",
    "linear1": "intermediate.dense", "linear2": "output.dense", "norm1": "attention.output.LayerNorm",
    "norm2": "output.LayerNorm", "layer_norm": "LayerNorm",
}  # fmt: skip


@dataclass
class Family:
    """`names` turns the port's names into the original's, by regular expressions."""

    module: str
    model: str
    original: str
    sizes: dict[str, Any]
    names: dict[str, str] = field(default_factory=dict)
    port_sizes: dict[str, Any] = field(default_factory=dict)
    has_decoder: bool = False


def decoder(module: str, name: str, **sizes: Any) -> Family:
    return Family(
        module, f"{name}ForCausalLM", f"{name}ForCausalLM", DECODER | sizes, {f"^{name.lower()}\\.": "model."}
    )


FAMILIES = {
    "bert": Family("paddlenlp.transformers.bert", "BertModel", "BertModel", SIZES | {"type_vocab_size": 2}, ENCODER_NAMES),
    "gpt2": Family(
        "paddlenlp.transformers.gpt", "GPTForCausalLM", "GPT2LMHeadModel", SIZES | {"n_inner": 48},
        {
            "^gpt": "transformer", "embeddings.word_embeddings": "wte", "embeddings.position_embeddings": "wpe",
            "decoder.layers": "h", "decoder.norm": "ln_f", r"norm(\d)": r"ln_\1", "self_attn.qkv_proj": "attn.c_attn",
            "self_attn.out_proj": "attn.c_proj", "linear1": "mlp.c_fc", "linear2": "mlp.c_proj",
        },
        {"max_position_embeddings": 1024, "fuse_attention_qkv": True},
    ),
    "llama": decoder("paddlenlp.transformers.llama", "Llama"),
    "t5": Family(
        "paddlenlp.transformers.t5", "T5ForConditionalGeneration", "T5ForConditionalGeneration",
        {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4},
        {r"^t5\.": ""}, has_decoder=True,
    ),
    "qwen3": decoder("paddleformers.transformers.qwen3", "Qwen3", head_dim=16),
    # These were added after the code was written for the five above.
    "roberta": Family("paddlenlp.transformers.roberta", "RobertaModel", "RobertaModel", SIZES | {"pad_token_id": 1, "cls_token_id": 0, "type_vocab_size": 2, "layer_norm_eps": 1e-12}, ENCODER_NAMES),
    "electra": Family("paddlenlp.transformers.electra", "ElectraModel", "ElectraModel", SIZES | {"embedding_size": 16}, ENCODER_NAMES),
    "bart": Family(
        "paddlenlp.transformers.bart", "BartModel", "BartModel",
        {"vocab_size": 96, "d_model": 32, "max_position_embeddings": 64}
        | {f"{x}_{k}": n for x in ("encoder", "decoder") for k, n in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))},
        {
            r"^(..coder)\.\1[._]": r"\1.", "linear": "fc", "norm1": "self_attn_layer_norm", "cross_attn": "encoder_attn",
            r"(decoder.*)norm2": r"\1encoder_attn_layer_norm", r"norm\d": "final_layer_norm",
        },
        has_decoder=True,
    ),
    "mistral": decoder("paddlenlp.transformers.mistral", "Mistral"),
    "gemma": decoder("paddlenlp.transformers.gemma", "Gemma", head_dim=8, tie_word_embeddings=True),
    "qwen2": decoder("paddlenlp.transformers.qwen2", "Qwen2"),
    "bloom": Family(
        "paddlenlp.transformers.bloom", "BloomForCausalLM", "BloomForCausalLM",
        {"vocab_size": 96, "hidden_size": 32, "n_layer": 2, "n_head": 4}, {"^bloom": "transformer", "decoder_weight": "weight"},
    ),
    "opt": Family(
        "paddlenlp.transformers.opt", "OPTForCausalLM", "OPTForCausalLM", SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32, "max_position_embeddings": 64},
        {
            "^opt": "model", "embeddings.word_embeddings": "decoder.embed_tokens", "embeddings.position_embeddings": "decoder.embed_positions",
            "linear": "fc", "norm1": "self_attn_layer_norm", "norm2": "final_layer_norm", "decoder_weight": "weight",
        },
    ),
}  # fmt: skip


def port_module(name: str) -> Any:
    """paddlenlp's own `__init__` imports a serving stack, so a bare package stands in for it."""
    if name.startswith("paddlenlp") and "paddlenlp" not in sys.modules:
        sys.modules["paddlenlp"] = package = types.ModuleType("paddlenlp")
        package.__path__ = importlib.machinery.PathFinder.find_spec("paddlenlp").submodule_search_locations  # type: ignore[union-attr, assignment]
        vars(package)["__version__"] = "3.0.0b4"
        importlib.import_module("paddlenlp.data")
    for unused in (
        "file_download",
        "errors",
    ):  # paddleformers downloads with a newer SDK than paddlenlp takes
        sys.modules.setdefault(f"aistudio_sdk.{unused}", mock.Mock())
    return importlib.import_module(f"{name}.modeling")


def convert(port: Any, original: Any, family: Family) -> None:
    """As a porter's script does."""
    state = original.state_dict()
    layers = dict(original.named_modules(remove_duplicate=False))
    for name, tensor in port.state_dict().items():
        other = name
        for pattern, replacement in family.names.items() if name not in state else ():
            other = re.sub(pattern, replacement, other)
        value = state[other].numpy()
        is_linear = isinstance(layers[other.rpartition(".")[0]], torch.nn.Linear)
        if "c_attn" in other:  # q, k and v are packed within each head
            value = (
                value.reshape(*value.shape[:-1], 3, SIZES["num_attention_heads"], -1)
                .swapaxes(-2, -3)
                .reshape(value.shape)
            )
        is_turned = is_linear and list(value.shape[::-1]) == tensor.shape
        tensor.set_value(np.ascontiguousarray(value.T if is_turned else value))


def build(family: Family, original: Any = None) -> tuple[Any, Any]:
    torch.manual_seed(0)
    paddle.seed(0)
    if original is None:
        kind = getattr(transformers, family.original)
        original = kind(kind.config_class(**family.sizes))
        for parameter in original.parameters():  # as after training, when no bias is 0 and no scale 1
            parameter.data += torch.randn_like(parameter) * 0.1
    kind = getattr(port_module(family.module), family.model)
    port = kind(kind.config_class(**family.sizes | family.port_sizes))
    convert(port, original, family)
    port.eval()
    return port, original.eval()


def inputs(family: Family, length: int = 12) -> tuple[Any, dict[str, Any]]:
    ids, mask = np.random.default_rng(0).integers(3, 96, (2, length)), np.ones((2, length), "int64")
    ids[1, -3:], mask[1, -3:] = family.sizes.get("pad_token_id", 0), 0
    more = {"decoder_input_ids": ids[:, 2:9].copy()} if family.has_decoder else {}
    return ids, {"attention_mask": mask, "return_dict": True, **more}


def mistakes(port: Any) -> Iterator[tuple[str, str, Callable[[Any], Any]]]:
    """A name, the layer to blame, and how to plant it there. The layers are the last of their sort."""
    layers = dict(port.named_sublayers())

    def last(test: Callable[[str, Any], Any]) -> str:
        return [path for path, layer in layers.items() if test(path, layer)][-1]

    def attribute(layer: Any) -> str:
        return next((name for name in vars(layer) if "eps" in name), "")

    def with_scores(change: Callable[[Any], Any], layer: Any) -> None:
        forward, softmax = layer.forward, paddle.nn.functional.softmax

        def wrong(*args: Any, **kwargs: Any) -> Any:
            paddle.nn.functional.softmax = lambda x, *a, **k: softmax(change(x), *a, **k)
            try:
                return forward(*args, **kwargs)
            finally:
                paddle.nn.functional.softmax = softmax

        layer.forward = wrong

    def steeper(scores: Any) -> Any:
        """The same values, with a gradient that is 0.1% too large for the last query alone."""
        shares = paddle.zeros([scores.shape[-2], 1], scores.dtype)
        shares[-1] = 1e-3
        if not scores.stop_gradient:
            (scores := scores.clone()).register_hook(lambda g: g * (1 + shares))
        return scores

    def is_attention(layer: Any) -> bool:
        return type(layer).__name__.endswith("Attention")

    def is_square(layer: Any) -> bool:
        return isinstance(layer, paddle.nn.Linear) and len(set(layer.weight.shape)) == 1

    yield (
        "epsilon",
        last(lambda _, x: attribute(x) and not x.sublayers()),
        lambda x: setattr(x, attribute(x), 1e-3),
    )
    attention = last(lambda _, x: is_attention(x) and not any(map(is_attention, x.sublayers())))
    yield "scale", attention, partial(with_scores, lambda scores: scores * 1.25)
    yield "one query's gradient", attention, partial(with_scores, steeper)
    if any(map(is_square, layers.values())):
        yield (
            "transposed",
            last(lambda _, x: is_square(x)),
            lambda x: x.weight.set_value(x.weight.numpy().T.copy()),
        )
    yield (
        "forgotten",
        last(lambda _, x: isinstance(x, paddle.nn.Linear)),
        lambda x: x.weight.set_value(paddle.randn(x.weight.shape) / 10),
    )


def blamed(findings: Any) -> list[str]:
    return [path for found in findings if found.origin == "port" for path in (found.layer, *found.also_in)]


def measure(
    name: str, make: Callable[[], tuple[Any, Any]], ids: Any, kwargs: dict[str, Any], verbose: bool
) -> None:
    findings = opdiff.check_model(*(models := make()), ids, kwargs=kwargs, progress=False)
    known, placed = blamed(findings), []
    print(f"{name}: {findings.verdict}, {len(findings.not_compared)} not compared, blames {known}")
    if verbose or known:
        print(findings)
    for mistake, path, plant in list(mistakes(models[0])):
        port, original = make()
        plant(dict(port.named_sublayers())[path])
        findings = opdiff.check_model(port, original, ids, kwargs=kwargs, progress=False)
        placed.append({*blamed(findings)} == {path, *known})
        if verbose or not placed[-1]:
            print(f"\n== {mistake} in {path}\n{findings}")
    print(
        f"{name}: {sum(placed)} of {len(placed)} planted mistakes are blamed on their layer alone", flush=True
    )


def smollm() -> tuple[Family, Callable[[], tuple[Any, Any]]]:
    original = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    sizes = {name: getattr(original.config, name) for name in (*DECODER, "rope_theta")}
    family = decoder("paddlenlp.transformers.llama", "Llama", **sizes)
    return family, lambda: build(family, original)


def cost(what: str, length: int) -> None:
    """The CPU time of a second run, and the process's peak memory."""
    family, make = smollm()
    (port, original), (ids, kwargs) = make(), inputs(family, length)

    def plain() -> None:
        for model, tensor in ((port, paddle.to_tensor), (original, torch.tensor)):
            model(
                tensor(ids), attention_mask=tensor(kwargs["attention_mask"]), return_dict=True
            ).logits.sum().backward()

    def checked() -> None:
        opdiff.check_model(port, original, ids, kwargs=kwargs, progress=False).assert_match()

    for _ in range(2):
        port.clear_gradients(False), original.zero_grad()
        start = time.process_time()
        {"plain": plain, "checked": checked}[what]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"SmolLM2 on 2 x {length} tokens, {what}: {time.process_time() - start:.1f} CPU-seconds, {peak:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*FAMILIES, "smollm", "cost"])
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--length", type=int, default=64, help="of SmolLM2's input")
    options = parser.parse_args()
    for part in options.parts:
        if part in FAMILIES:
            measure(part, lambda: build(FAMILIES[part]), *inputs(FAMILIES[part]), options.verbose)  # noqa: B023
        elif part == "smollm":
            family, make = smollm()
            measure(part, make, *inputs(family, options.length), options.verbose)
        elif part == "cost":
            for what in ("plain", "checked"):  # each in a new process
                subprocess.run([sys.executable, __file__, what, f"--length={options.length}"], check=True)
        else:
            cost(part, options.length)
