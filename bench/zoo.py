"""The benchmark models: real architectures with seeded weights, so that nothing is downloaded.

    python zoo.py FOLDER [NAME ...]    writes FOLDER/NAME.onnx, with a dynamic batch dimension

Needs torch, torchvision, transformers, onnx, onnxscript and onnxruntime.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from catalog import MAIN, MODELS, Model


def conv(cin: int, cout: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(cin, cout, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(cout), nn.SiLU())


class SplitStage(nn.Module):
    """Cross-stage block: half of the channels pass through bottlenecks, and all steps are concatenated."""

    def __init__(self, cin: int, cout: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = cout // 2
        self.enter, self.leave = conv(cin, cout), conv((2 + depth) * half, cout)
        self.steps = nn.ModuleList(nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector of the YOLO kind and of its 'small' size, up to the raw predictions."""

    def __init__(self) -> None:
        super().__init__()
        self.to8 = nn.Sequential(
            conv(3, 32, 3, 2),
            conv(32, 64, 3, 2),
            SplitStage(64, 64, 1, True),
            conv(64, 128, 3, 2),
            SplitStage(128, 128, 2, True),
        )
        self.to16 = nn.Sequential(conv(128, 256, 3, 2), SplitStage(256, 256, 2, True))
        self.to32 = nn.Sequential(conv(256, 512, 3, 2), SplitStage(512, 512, 1, True), conv(512, 256))
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), conv(1024, 512)
        self.up = nn.Upsample(scale_factor=2.0)
        self.up16, self.up8 = SplitStage(768, 256, 1, False), SplitStage(384, 128, 1, False)
        self.shrink8, self.down16 = conv(128, 128, 3, 2), SplitStage(384, 256, 1, False)
        self.shrink16, self.down32 = conv(256, 256, 3, 2), SplitStage(768, 512, 1, False)
        self.boxes = nn.ModuleList(self.head(c, 64, 64) for c in (128, 256, 512))
        self.classes = nn.ModuleList(self.head(c, 128, 80) for c in (128, 256, 512))

    @staticmethod
    def head(cin: int, width: int, cout: int) -> nn.Module:
        return nn.Sequential(conv(cin, width, 3), conv(width, width, 3), nn.Conv2d(width, cout, 1))

    def forward(self, x: Tensor) -> Tensor:
        p8 = self.to8(x)
        p16 = self.to16(p8)
        pools = [self.to32(p16)]
        for _ in range(3):
            pools.append(self.pool(pools[-1]))
        p32 = self.pooled(torch.cat(pools, 1))
        p16 = self.up16(torch.cat([self.up(p32), p16], 1))
        p8 = self.up8(torch.cat([self.up(p16), p8], 1))
        p16 = self.down16(torch.cat([self.shrink8(p8), p16], 1))
        p32 = self.down32(torch.cat([self.shrink16(p16), p32], 1))
        levels = (p8, p16, p32)
        boxes = torch.cat([h(p).flatten(2) for h, p in zip(self.boxes, levels, strict=True)], 2)
        classes = torch.cat([h(p).flatten(2) for h, p in zip(self.classes, levels, strict=True)], 2)
        return torch.cat([boxes, classes.sigmoid()], 1)


class Occupancy(nn.Module):
    """Six cameras to a 3-D occupancy grid: a 2-D backbone, sampling into voxels, a 3-D decoder."""

    def __init__(self) -> None:
        import torchvision

        super().__init__()
        self.backbone = nn.Sequential(*list(torchvision.models.resnet18().children())[:-3], conv(256, 32))
        self.register_buffer("grid", torch.rand(6, 8 * 100, 100, 2) * 2.4 - 1.2)
        self.decoder = nn.Sequential(
            nn.Conv3d(32, 64, 3, padding=1),
            nn.BatchNorm3d(64),
            nn.ReLU(),
            nn.Conv3d(64, 64, 3, padding=1),
            nn.BatchNorm3d(64),
            nn.ReLU(),
            nn.ConvTranspose3d(64, 32, 2, 2),
            nn.BatchNorm3d(32),
            nn.ReLU(),
            nn.Conv3d(32, 18, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        features = self.backbone(x.flatten(0, 1))
        voxels = nn.functional.grid_sample(features, self.grid.repeat(x.shape[0], 1, 1, 1), align_corners=False)
        return self.decoder(voxels.reshape(-1, 6, 32, 8, 100, 100).mean(1))


class HiddenStates(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Segmentation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = vision("fcn_resnet50", weights_backbone=None)()

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)["out"]


def vision(name: str, **options: object) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, **options)

    return make


def text(kind: str, **config: object) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import transformers

        return HiddenStates(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config)))

    return make


ARCHITECTURES: dict[str, Callable[[], nn.Module]] = {
    "resnet50": vision("resnet50"),
    "efficientnet_b0": vision("efficientnet_b0"),
    "detector": Detector,
    "occupancy": Occupancy,
    "vit_b_16": vision("vit_b_16"),
    "bert_base": text("bert"),
    "bert_any_length": text("bert"),
    "gpt2": text("gpt2", use_cache=False),
    "convnext_tiny": vision("convnext_tiny", layer_scale=0.5),
    "mobilenet_v3_large": vision("mobilenet_v3_large"),
    "densenet121": vision("densenet121"),
    "fcn_resnet50": Segmentation,
    "llama": text(
        "llama",
        hidden_size=576,
        intermediate_size=1560,
        num_hidden_layers=8,
        num_attention_heads=6,
        num_key_value_heads=2,
        use_cache=False,
    ),
}


def tensors(entry: Model, batch: int, device: str = "cpu") -> dict[str, Tensor]:
    return {name: torch.from_numpy(x).to(device) for name, x in entry.inputs(batch, seed=batch).items()}


def build(entry: Model, device: str = "cpu") -> nn.Module:
    """The model with activations of a trained network's size: default weights give zeros or overflow."""
    torch.manual_seed(0)
    with torch.device(device):
        model = ARCHITECTURES[entry.name]()
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
        norms = [m for m in model.modules() if isinstance(m, (nn.BatchNorm2d, nn.BatchNorm3d))]
        for norm in norms:
            norm.weight.uniform_(0.3, 0.7)
            norm.bias.uniform_(0.0, 0.6)
            norm.momentum = 1.0
        model.eval()
        if norms:
            for norm in norms:
                norm.train()
            model(*tensors(entry, 2, device).values())
    return model.eval()


def export(entry: Model, path: Path) -> None:
    """Writes the model and checks it: some onnxscript releases (0.5.6) fold batch norms wrongly."""
    import onnxruntime

    model, inputs = build(entry), tensors(entry, 2)
    unchecked = path.with_suffix(".partial.onnx")
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        str(unchecked),
        input_names=list(inputs),
        output_names=["output"],
        dynamic_shapes=tuple({0: "batch", 1: "length"} if entry.any_length else {0: "batch"} for _ in inputs),
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    inputs = tensors(entry, 1)
    session = onnxruntime.InferenceSession(unchecked, providers=["CPUExecutionProvider"])
    (exported,) = session.run(None, {name: x.numpy() for name, x in inputs.items()})
    with torch.no_grad():
        torch.testing.assert_close(torch.from_numpy(exported), model(*inputs.values()), rtol=1e-3, atol=1e-3)
    unchecked.rename(path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:] or [entry.name for entry in MAIN]:
        export(MODELS[model_name], folder / f"{model_name}.onnx")
