"""How each family's `config.json` and names of tensors correspond to our arguments and paths."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from trax_ring import layers as tl
from trax_ring import models
from trax_ring.pretrained._settings import FIXED_IN_CONFIGS, check, unimplemented

Config = Mapping[str, Any]
Arguments = dict[str, Any]

_ACTIVATIONS = {
    "gelu": tl.Gelu,
    "gelu_new": tl.FastGelu,
    "gelu_pytorch_tanh": tl.FastGelu,
    "gelu_fast": tl.FastGelu,
    "relu": tl.Relu,
    "silu": tl.Swish,
    "swish": tl.Swish,
    "tanh": tl.Tanh,
}


@dataclasses.dataclass(frozen=True)
class Family:
    """One `model_type`.

    Attributes:
      model: Builds it.
      heads: The head that each architecture ends in. The first is the default.
      keys: For our arguments, the key in a config and the value that its absence means.
      fixed: The keys that would change the numbers, with the one value that we implement.
      prefix: What the names of the tensors below the head start with, if there is a head.
      layers: For patterns of our layers' paths, the names of their tensors. `~` is the prefix.
      unused: Matches the tensors that a file may hold although the model does not need them.
      copies: The tensors that a file may repeat under the name of a head, with their originals.
      aliases: Other keys for some of `keys`, which overrule them.
      transposes: Whether a block's matrices are stored as `[outputs, inputs]`.
    """

    model: Callable[..., tl.Layer]
    heads: Mapping[str, str]
    keys: Mapping[str, tuple[str, Any]]
    fixed: Mapping[str, Any]
    prefix: str
    layers: Mapping[str, str]
    unused: str
    copies: Mapping[str, str] = dataclasses.field(default_factory=dict)
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    transposes: bool = True

    def arguments(self, config: Config) -> Arguments:
        """The arguments of `model`, apart from those of the head."""
        check("config.json", config, {**FIXED_IN_CONFIGS, **self.fixed})
        config = {**config, **{key: config[a] for a, key in self.aliases.items() if a in config}}
        found = {ours: config.get(key, absent) for ours, (key, absent) in self.keys.items()}
        if "pad_id" in found:
            found["pad_id"] = found["pad_id"] or 0
        if activation := found.get("ff_activation"):
            if str(activation) not in _ACTIVATIONS:
                raise unimplemented(self.keys["ff_activation"][0], activation)
            found["ff_activation"] = _ACTIVATIONS[activation]
        return found

    def config(self, arguments: Arguments) -> dict[str, Any]:
        """Undoes `arguments`."""
        given = dict(arguments)
        if activation := given.get("ff_activation"):
            names = [name for name, layer in _ACTIVATIONS.items() if layer is activation]
            if not names:
                raise ValueError(f"A config has no name for the activation {activation.__name__}.")
            given["ff_activation"] = names[0]
        return {key: given[ours] for ours, (key, _) in self.keys.items()}

    def head_arguments(self, head: str, n_classes: int) -> Arguments:
        """The arguments that give the model this head."""
        if self.model is models.BERT:
            return {"head": head, "n_classes": n_classes}
        return {"n_classes": n_classes if head == "image" else None} if self.takes_images else {}

    @property
    def takes_images(self) -> bool:
        """Whether the model takes images."""
        return self.model is models.ResNet

    def tensor_of(self, layer_path: str) -> str:
        """The name of a layer's tensors, less the last word."""
        found = ((re.fullmatch(pattern, layer_path), name) for pattern, name in self.layers.items())
        return next(match.expand(name) for match, name in found if match)


@dataclasses.dataclass(frozen=True)
class _Llama(Family):
    is_qwen: bool = False

    def arguments(self, config: Config) -> Arguments:
        has_bias = bool(config.get("attention_bias")) and not self.is_qwen
        biases = {"qkv_bias": has_bias or self.is_qwen, "output_bias": has_bias}
        biases["ff_bias"] = bool(config.get("mlp_bias")) and not self.is_qwen
        found = super().arguments(config) | biases | _rotary_arguments(config)
        self._check_windows(config, found)
        return found

    def _check_windows(self, config: Config, found: Arguments) -> None:
        """Refuses a sliding window, if some layer has it and some input can be longer."""
        is_on = self.is_qwen and config.get("use_sliding_window")
        window = config.get("sliding_window", 4096) if is_on else None
        limits = window is not None and window < found["max_len"]
        listed = config.get("layer_types") or ()
        if limits and not listed and config.get("max_window_layers", 28) < found["n_layers"]:
            raise unimplemented("use_sliding_window", True)
        allowed = (
            {"full_attention", "sliding_attention"} if window and not limits else {"full_attention"}
        )
        if kinds := set(listed) - allowed:
            raise unimplemented("layer_types", sorted(kinds))

    def config(self, arguments: Arguments) -> dict[str, Any]:
        scaling: dict[str, Any] | None = None
        if arguments["rotary_stretch"] != 1:
            scaling = {"rope_type": "linear", "factor": arguments["rotary_stretch"]}
            if between := arguments["rotary_stretch_between"]:
                scaling |= {
                    "rope_type": "llama3",
                    "original_max_position_embeddings": round(between[1]),
                    "low_freq_factor": round(between[1]) / between[1],
                    "high_freq_factor": round(between[1]) / between[0],
                }
        config = super().config(arguments)
        config["num_key_value_heads"] = arguments["n_kv_heads"] or arguments["n_heads"]
        config["head_dim"] = arguments["d_head"] or arguments["d_model"] // arguments["n_heads"]
        config |= {"attention_bias": arguments["output_bias"], "mlp_bias": arguments["ff_bias"]}
        return config | {"rope_theta": arguments["rotary_base"], "rope_scaling": scaling}


@dataclasses.dataclass(frozen=True)
class _ResNet(Family):
    def arguments(self, config: Config) -> Arguments:
        if (kind := config.get("layer_type", "bottleneck")) not in ("basic", "bottleneck"):
            raise unimplemented("layer_type", kind)
        return super().arguments(config) | {"bottleneck": kind == "bottleneck"}

    def config(self, arguments: Arguments) -> dict[str, Any]:
        kind = "bottleneck" if arguments["bottleneck"] else "basic"
        return super().config(arguments) | {"layer_type": kind}


def _rotary_arguments(config: Config) -> Arguments:
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = {"rope_theta": config.get("rope_theta", 10000.0), **(config.get(key) or {})}
    longest = "original_max_position_embeddings"
    rope |= {longest: config[longest]} if config.get(longest) else {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    needed = {
        "default": (),
        "linear": ("factor",),
        "llama3": ("factor", longest, "high_freq_factor", "low_freq_factor"),
    }.get(kind)
    if needed is None or {*needed} - rope.keys() or rope.get("partial_rotary_factor", 1) != 1:
        raise unimplemented(key, config[key])
    stretch, *llama3 = [rope[name] for name in needed] or [1.0]
    return {
        "rotary_base": float(rope["rope_theta"]),
        "rotary_stretch": float(stretch),
        "rotary_stretch_between": tuple(llama3[0] / factor for factor in llama3[1:]) or None,
    }


_GPT2 = Family(
    models.GPT2,
    heads={"GPT2LMHeadModel": "next", "GPT2Model": "next"},
    keys={
        "vocab_size": ("vocab_size", 50257),
        "d_model": ("n_embd", 768),
        "d_ff": ("n_inner", None),
        "n_layers": ("n_layer", 12),
        "n_heads": ("n_head", 12),
        "max_len": ("n_positions", 1024),
        "dropout": ("resid_pdrop", 0.1),
        "attention_dropout": ("attn_pdrop", 0.1),
        "embedding_dropout": ("embd_pdrop", 0.1),
        "epsilon": ("layer_norm_epsilon", 1e-5),
        "ff_activation": ("activation_function", "gelu_new"),
        "tie_embeddings": ("tie_word_embeddings", True),
    },
    fixed={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "is_causal": True},
    prefix="transformer.",
    layers={
        "embedding": "~wte",
        "positions": "~wpe",
        r"block_(\d+)/attention/norm": r"~h.\1.ln_1",
        r"block_(\d+)/attention/(query|key|value)": r"~h.\1.attn.c_attn",
        r"block_(\d+)/attention/output": r"~h.\1.attn.c_proj",
        r"block_(\d+)/feed_forward/norm": r"~h.\1.ln_2",
        r"block_(\d+)/feed_forward/up": r"~h.\1.mlp.c_fc",
        r"block_(\d+)/feed_forward/down": r"~h.\1.mlp.c_proj",
        "final_norm": "~ln_f",
        "head": "lm_head",
    },
    unused=r".*\.attn\.(masked_)?bias",
    copies={"lm_head.weight": "~wte.weight"},
    aliases={
        "hidden_size": "n_embd",
        "max_position_embeddings": "n_positions",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
    },
    transposes=False,
)

_LLAMA = _Llama(
    models.Llama,
    heads={"LlamaForCausalLM": "next", "LlamaModel": "next"},
    keys={
        "vocab_size": ("vocab_size", 32000),
        "d_model": ("hidden_size", 4096),
        "d_ff": ("intermediate_size", 11008),
        "n_layers": ("num_hidden_layers", 32),
        "n_heads": ("num_attention_heads", 32),
        "n_kv_heads": ("num_key_value_heads", None),
        "d_head": ("head_dim", None),
        "max_len": ("max_position_embeddings", 2048),
        "attention_dropout": ("attention_dropout", 0.0),
        "epsilon": ("rms_norm_eps", 1e-6),
        "ff_activation": ("hidden_act", "silu"),
        "tie_embeddings": ("tie_word_embeddings", False),
    },
    fixed={"partial_rotary_factor": 1, "rope_interleaved": False, "is_causal": True},
    prefix="model.",
    layers={
        "embedding": "~embed_tokens",
        r"block_(\d+)/attention/norm": r"~layers.\1.input_layernorm",
        r"block_(\d+)/attention/([qkvo])\w+": r"~layers.\1.self_attn.\2_proj",
        r"block_(\d+)/feed_forward/norm": r"~layers.\1.post_attention_layernorm",
        r"block_(\d+)/feed_forward/(\w+)": r"~layers.\1.mlp.\2_proj",
        "final_norm": "~norm",
        "head": "lm_head",
    },
    unused=r".*\.rotary_emb\.inv_freq",
    copies={"lm_head.weight": "~embed_tokens.weight"},
)

_BERT = Family(
    models.BERT,
    heads={
        "BertModel": "hidden",
        "BertForSequenceClassification": "sequence",
        "BertForTokenClassification": "token",
        "BertForMaskedLM": "masked",
        "BertForPreTraining": "masked",
    },
    keys={
        "vocab_size": ("vocab_size", 30522),
        "d_model": ("hidden_size", 768),
        "d_ff": ("intermediate_size", 3072),
        "n_layers": ("num_hidden_layers", 12),
        "n_heads": ("num_attention_heads", 12),
        "max_len": ("max_position_embeddings", 512),
        "n_segments": ("type_vocab_size", 2),
        "pad_id": ("pad_token_id", 0),
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "head_dropout": ("classifier_dropout", None),
        "epsilon": ("layer_norm_eps", 1e-12),
        "ff_activation": ("hidden_act", "gelu"),
    },
    fixed={"position_embedding_type": "absolute", "is_decoder": False, "is_causal": False},
    prefix="bert.",
    layers={
        "embedding": "~embeddings.word_embeddings",
        "segments": "~embeddings.token_type_embeddings",
        "positions": "~embeddings.position_embeddings",
        "embedding_norm": "~embeddings.LayerNorm",
        r"block_(\d+)/attention/(query|key|value)": r"~encoder.layer.\1.attention.self.\2",
        r"block_(\d+)/attention/output": r"~encoder.layer.\1.attention.output.dense",
        r"block_(\d+)/attention/norm": r"~encoder.layer.\1.attention.output.LayerNorm",
        r"block_(\d+)/feed_forward/up": r"~encoder.layer.\1.intermediate.dense",
        r"block_(\d+)/feed_forward/down": r"~encoder.layer.\1.output.dense",
        r"block_(\d+)/feed_forward/norm": r"~encoder.layer.\1.output.LayerNorm",
        "pooler": "~pooler.dense",
        "head": "classifier",
        "head/transform": "cls.predictions.transform.dense",
        "head/norm": "cls.predictions.transform.LayerNorm",
        "head/bias": "cls.predictions",
    },
    unused=r"(cls|classifier|(bert\.)?pooler)\..*|.*\.(position|token_type)_ids",
    copies={
        "cls.predictions.decoder.weight": "~embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
)

_OUR_BLOCK, _THEIR_BLOCK = r"stage_(\d+)/block_(\d+)", r"~encoder.stages.\1.layers.\2"
_RESNET = _ResNet(
    models.ResNet,
    heads={"ResNetForImageClassification": "image", "ResNetModel": "hidden"},
    keys={
        "depths": ("depths", (3, 4, 6, 3)),
        "widths": ("hidden_sizes", (256, 512, 1024, 2048)),
        "d_stem": ("embedding_size", 64),
        "strides_first": ("downsample_in_bottleneck", False),
        "shrinks_first_stage": ("downsample_in_first_stage", False),
    },
    fixed={"hidden_act": "relu"},
    prefix="resnet.",
    layers={
        "stem/conv": "~embedder.embedder.convolution",
        "stem/norm": "~embedder.embedder.normalization",
        rf"{_OUR_BLOCK}/layer_(\d)/conv": rf"{_THEIR_BLOCK}.layer.\3.convolution",
        rf"{_OUR_BLOCK}/layer_(\d)/norm": rf"{_THEIR_BLOCK}.layer.\3.normalization",
        rf"{_OUR_BLOCK}/projection/conv": rf"{_THEIR_BLOCK}.shortcut.convolution",
        rf"{_OUR_BLOCK}/projection/norm": rf"{_THEIR_BLOCK}.shortcut.normalization",
        "head": "classifier.1",
    },
    unused=r"classifier\..*|.*\.num_batches_tracked",
)

_QWEN2_SIZES = {
    "vocab_size": ("vocab_size", 151936),
    "d_ff": ("intermediate_size", 22016),
    "n_kv_heads": ("num_key_value_heads", 32),
    "max_len": ("max_position_embeddings", 32768),
}

FAMILIES = {
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "qwen2": dataclasses.replace(
        _LLAMA,
        heads={"Qwen2ForCausalLM": "next", "Qwen2Model": "next"},
        keys={**_LLAMA.keys, **_QWEN2_SIZES},
        is_qwen=True,
    ),
    "bert": _BERT,
    "resnet": _RESNET,
}


def family_of(config: Config) -> tuple[Family, str]:
    """The family of a model, and the head that it was saved with."""
    kind = config.get("model_type") or config.get("architecture")
    if not isinstance(kind, str) or kind not in FAMILIES:
        named = ", ".join(map(str, config.get("architectures") or ["no architecture named"]))
        raise ValueError(
            f"The model_type {kind!r} ({named}) is not implemented. trax_ring has "
            f"{', '.join(FAMILIES)}."
        )
    family = FAMILIES[kind]
    architecture, *_ = config.get("architectures") or family.heads
    if architecture not in family.heads:
        raise ValueError(
            f"The architecture {architecture} is not implemented. Of {kind}, trax_ring has "
            f"{', '.join(family.heads)}."
        )
    return family, family.heads[architecture]
