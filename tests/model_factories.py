"""Small vision transformers with random weights, and a forward pass that uses no model library."""

import json
from dataclasses import dataclass

import torch
from safetensors.torch import save_file
from torch.nn import functional

WIDTH, HEAD_COUNT = 48, 2


@dataclass(frozen=True)
class Vit:
    """One block. ``hidden_width`` is that of the MLP's first layer, which SwiGLU then halves.

    ``prefix_position_count`` is how many of the class and register tokens have a position.
    """

    patch_px: int
    hidden_width: int = 4 * WIDTH
    has_swiglu: bool = False
    has_layer_scale: bool = False
    register_count: int = 0
    prefix_position_count: int = 1
    trained_px: int = 224

    def make_weights(self):
        """Return a seeded random state dict with timm's keys."""
        position_count = (self.trained_px // self.patch_px) ** 2 + self.prefix_position_count
        shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, position_count, WIDTH)}
        if self.register_count:
            shapes["reg_token"] = (1, self.register_count, WIDTH)
        if self.has_layer_scale:
            shapes |= {f"blocks.0.ls{index}.gamma": (WIDTH,) for index in (1, 2)}
        layers = {
            "patch_embed.proj": (WIDTH, 3, self.patch_px, self.patch_px),
            "blocks.0.attn.qkv": (3 * WIDTH, WIDTH),
            "blocks.0.attn.proj": (WIDTH, WIDTH),
            "blocks.0.mlp.fc1": (self.hidden_width, WIDTH),
            "blocks.0.mlp.fc2": (WIDTH, self.hidden_width // (1 + self.has_swiglu)),
            **dict.fromkeys(("blocks.0.norm1", "blocks.0.norm2", "norm"), (WIDTH,)),
        }
        for name, shape in layers.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        generator = torch.Generator().manual_seed(0)
        return {key: 0.3 * torch.randn(shape, generator=generator) for key, shape in shapes.items()}

    def compute_tokens(self, images):
        """Return the class, register and patch tokens, after the last normalisation."""
        weights = self.make_weights()

        def get_layer(name):
            return weights[f"{name}.weight"], weights[f"{name}.bias"]

        def normalise(tokens, name):
            return functional.layer_norm(tokens, (WIDTH,), *get_layer(name), 1e-6)

        patches = functional.conv2d(images, *get_layer("patch_embed.proj"), self.patch_px)
        positions = weights["pos_embed"]
        prefix_positions, grid_size = positions[:, : self.prefix_position_count], patches.shape[-1]
        grid = positions[:, self.prefix_position_count :].mT
        grid = grid.unflatten(2, (self.trained_px // self.patch_px, -1))
        patches += functional.interpolate(
            grid, (grid_size, grid_size), mode="bicubic", antialias=True
        )
        prefix = torch.cat(
            [weights[key] for key in ("cls_token", "reg_token") if key in weights], 1
        )
        prefix[:, : self.prefix_position_count] += prefix_positions
        tokens = torch.cat([prefix.expand(len(images), -1, -1), patches.flatten(2).mT], 1)

        qkv = functional.linear(
            normalise(tokens, "blocks.0.norm1"), *get_layer("blocks.0.attn.qkv")
        )
        query, key, value = qkv.unflatten(2, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        attended = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value
        update = functional.linear(
            attended.transpose(1, 2).flatten(2), *get_layer("blocks.0.attn.proj")
        )
        tokens = tokens + weights.get("blocks.0.ls1.gamma", 1) * update
        hidden = functional.linear(
            normalise(tokens, "blocks.0.norm2"), *get_layer("blocks.0.mlp.fc1")
        )
        gate, linear = hidden.chunk(2, -1)
        hidden = functional.silu(gate) * linear if self.has_swiglu else functional.gelu(hidden)
        update = functional.linear(hidden, *get_layer("blocks.0.mlp.fc2"))
        return normalise(tokens + weights.get("blocks.0.ls2.gamma", 1) * update, "norm")

    def save_for_timm(self, directory, architecture, **model_args):
        """Save in timm's layout, with a normalisation that no preset has."""
        size = self.trained_px
        config = {
            "architecture": architecture,
            "num_classes": 0,
            "model_args": {"embed_dim": WIDTH, "depth": 1, "num_heads": HEAD_COUNT, **model_args},
            "pretrained_cfg": {"input_size": [3, size, size], "mean": [0.3] * 3, "std": [0.4] * 3},
        }
        return save_model(directory, config, self.make_weights())

    def save_for_transformers(self, directory, model_type, **settings):
        """Save with the keys of the published ViT and DINOv2 checkpoints."""
        renames = {
            "cls_token": "embeddings.cls_token",
            "reg_token": "embeddings.register_tokens",
            "pos_embed": "embeddings.position_embeddings",
            "patch_embed.proj": "embeddings.patch_embeddings.projection",
            "blocks.0": "encoder.layer.0",
            "attn.proj": "attention.output.dense",
            "ls1.gamma": "layer_scale1.lambda1",
            "ls2.gamma": "layer_scale2.lambda1",
            "norm.": "layernorm.",
        }
        if model_type == "vit":
            renames |= {"norm1": "layernorm_before", "norm2": "layernorm_after"}
            renames |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
        elif self.has_swiglu:
            renames |= {"fc1": "weights_in", "fc2": "weights_out"}
        weights = {} if model_type == "vit" else {"embeddings.mask_token": torch.zeros(1, WIDTH)}
        for key, tensor in self.make_weights().items():
            for old, new in renames.items():
                key = key.replace(old, new)
            if "attn.qkv" not in key:
                weights[key] = tensor
                continue
            for name, projection in zip(("query", "key", "value"), tensor.chunk(3), strict=True):
                weights[key.replace("attn.qkv", f"attention.attention.{name}")] = projection.clone()
        config = {
            "model_type": model_type,
            "hidden_size": WIDTH,
            "intermediate_size": self.hidden_width,
            "num_hidden_layers": 1,
            "num_attention_heads": HEAD_COUNT,
            "image_size": self.trained_px,
            "patch_size": self.patch_px,
            "layer_norm_eps": 1e-6,
            "use_swiglu_ffn": self.has_swiglu,
        }
        return save_model(directory, config | settings, weights)


def save_model(directory, config, weights):
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps(config))
    save_file(weights, directory / "model.safetensors")
    return directory


def normalise_tiles(tiles, mean, std):
    return ((torch.from_numpy(tiles) / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(3, 1)
