"""Exports `transformers` models to ONNX, in the directory layout that Hugging Face publishes.

Usage: export.py MODEL DIRECTORY, such as export.py facebook/dinov2-small dinov2
"""

import gzip
import importlib.metadata
import sys
import warnings
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers


def create_random_clip(**config: Any) -> tuple[Any, Any]:
    """A model with CLIP's vocabulary and seeded weights. By default it has ViT-B/32's shape."""
    vocabulary_path = importlib.metadata.distribution("open_clip_torch").locate_file(
        "open_clip/bpe_simple_vocab_16e6.txt.gz"
    )
    with gzip.open(str(vocabulary_path), "rt", encoding="utf-8") as file:
        merges = [tuple(line.split()) for line in file][1:48895]
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens = [*alphabet, *(f"{symbol}</w>" for symbol in alphabet), *map("".join, merges)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: i for i, token in enumerate(tokens)}, merges=merges, model_max_length=77
    )
    torch.manual_seed(0)
    model = transformers.CLIPModel(transformers.CLIPConfig(**config)).eval()
    return model, transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer)


def export_graph(path: Path, model: Any, inputs: dict[str, Any], outputs: list[str]) -> None:
    class Graph(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> list[Any]:
            result = self.model(**dict(zip(inputs, values, strict=True)))
            return [result[name] for name in outputs]

    axes = {
        name: {0: "images"} if name == "pixel_values" else {0: "texts", 1: "tokens"}
        for name in inputs
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Graph().eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def export_model(model: Any, processor: Any, directory: Path, *, single_file: bool = False) -> None:
    """Writes each of CLIP's towers to its own file, unless `single_file` is set."""
    model.config.save_pretrained(directory)
    processor.save_pretrained(directory)
    model.set_attn_implementation("eager")
    image_processor = getattr(processor, "image_processor", processor)
    size = image_processor.crop_size if image_processor.do_center_crop else image_processor.size
    image = {"pixel_values": torch.zeros(2, 3, size["height"], size["width"])}
    if model.config.model_type != "clip":
        export_graph(directory / "onnx/model.onnx", model, image, ["last_hidden_state"])
        return
    text = dict(processor.tokenizer(["a b c", "d e f"], return_tensors="pt"))
    if single_file:
        export_graph(directory / "model.onnx", model, text | image, ["text_embeds", "image_embeds"])
        return
    for name, model_class, inputs, output in [
        ("vision", transformers.CLIPVisionModelWithProjection, image, "image_embeds"),
        ("text", transformers.CLIPTextModelWithProjection, text, "text_embeds"),
    ]:
        config = getattr(model.config, f"{name}_config")
        config.projection_dim = model.config.projection_dim
        tower = model_class(config)
        tower.load_state_dict({key: model.state_dict()[key] for key in tower.state_dict()})
        export_graph(directory / f"onnx/{name}_model.onnx", tower, inputs, [output])


if __name__ == "__main__":
    name, output_directory = sys.argv[1:]
    export_model(
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoProcessor.from_pretrained(name),
        Path(output_directory),
    )
