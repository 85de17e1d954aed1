"""Export ResNet-50, ViT-base and DistilBERT from Hugging Face, and quantize them to int8, for `large.py`.

    python benchmarks/make_large_models.py FOLDER

Needs torch, transformers, onnx and onnxruntime. The ranges are calibrated on random inputs, which is enough for timing.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from onnxruntime import quantization

IMAGE = {"pixel_values": torch.randn(1, 3, 224, 224, generator=torch.manual_seed(0))}
TEXT = {"input_ids": torch.randint(100, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=torch.int64)}
MODELS = {
    "resnet50": ("microsoft/resnet-50", transformers.AutoModelForImageClassification, IMAGE),
    "vit_base": ("google/vit-base-patch16-224", transformers.AutoModelForImageClassification, IMAGE),
    "distilbert": ("distilbert/distilbert-base-uncased", transformers.AutoModel, TEXT),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.samples = iter([{name: value.numpy() for name, value in inputs.items()}])

    def get_next(self):
        return next(self.samples, None)


def make(folder, name, scratch):
    repository, kind, inputs = MODELS[name]
    model = FirstOutput(kind.from_pretrained(repository), [*inputs]).eval()
    floats = scratch / "float.onnx"
    torch.onnx.export(model, (*inputs.values(),), floats, input_names=[*inputs], opset_version=17, dynamo=False)
    is_transformer = name != "resnet50"
    quantization.quantize_static(
        floats,
        folder / f"{name}_qdq.onnx",
        OneSample(inputs),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if is_transformer else None,
    )
    if is_transformer:
        quantization.quantize_dynamic(floats, folder / f"{name}_dynamic.onnx", ["Gather", "MatMul"])


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for each in MODELS:
        with TemporaryDirectory() as temporary:
            make(Path(sys.argv[1]), each, Path(temporary))
