"""The benchmark models' names and inputs. Their architectures are in zoo.py, which alone needs PyTorch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Model:
    name: str
    #: One item of the batch: an image, or a number of tokens.
    item_shape: tuple[int, ...]
    large_batch: int
    #: Whether the number of tokens is dynamic in the export, as the batch always is.
    any_length: bool = False

    @property
    def takes_tokens(self) -> bool:
        return len(self.item_shape) == 1

    def batch(self, size: str) -> int:
        """Reads a batch size of the command line: a number, or 'large'."""
        return self.large_batch if size == "large" else int(size)

    def inputs(self, batch: int, seed: int = 0) -> dict[str, Array]:
        random, shape = np.random.default_rng(seed), (batch, *self.item_shape)
        if self.takes_tokens:
            return {"input_ids": random.integers(5, 30000, shape), "attention_mask": np.ones(shape, np.int64)}
        return {"input": random.standard_normal(shape, np.float32)}

    def shapes(self, batch: int) -> str:
        """In the syntax of trtexec's --shapes."""
        extents = "x".join(map(str, (batch, *self.item_shape)))
        return ",".join(f"{name}:{extents}" for name in self.inputs(0))


# The models that the headline figures are about.
MAIN = [
    Model("resnet50", (3, 224, 224), 128),
    Model("efficientnet_b0", (3, 224, 224), 128),
    Model("detector", (3, 640, 640), 32),
    Model("occupancy", (6, 3, 256, 704), 4),
    Model("vit_b_16", (3, 224, 224), 64),
    Model("bert_base", (128,), 64),
    Model("gpt2", (256,), 32),
]

# Other architectures, at sizes that fit no tile. They show whether a gain on the main set is general.
ODD = [
    Model("convnext_tiny", (3, 204, 236), 37),
    Model("mobilenet_v3_large", (3, 193, 257), 75),
    Model("densenet121", (3, 199, 199), 45),
    Model("fcn_resnet50", (3, 257, 321), 11),
    Model("llama", (77,), 27),
]

BERT_ANY_LENGTH = Model("bert_any_length", (128,), 64, any_length=True)

MODELS = {model.name: model for model in [*MAIN, *ODD, BERT_ANY_LENGTH]}
