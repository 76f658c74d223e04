"""Cases for the workshop, whose files must not depend on the CPU."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from puna import workshop
from puna.convert.quantizing.encoder import Encoder
from puna.formats.blocks import FORMATS
from puna.formats.tensor import StoredTensor
from puna.kernels.quantize.schemes import SCHEMES
from tests.tiny_models import write_tiny_model


@dataclass
class QuantizingCase:
    values: np.ndarray
    importance: np.ndarray

    def run(self):
        tensor = StoredTensor.of("w", self.values)
        with closing(Encoder(1)) as encoder:
            return [
                np.concatenate(list(encoder.encode(tensor, FORMATS[name], self.importance)))
                for name in [*SCHEMES, "F16", "BF16"]
            ]


@dataclass
class ToolsCase:
    model: Path

    def run(self):
        with TemporaryDirectory() as name:
            text, *outputs = (Path(name) / each for each in ("text.txt", "a.gguf", "b.gguf", "c.gguf"))
            text.write_text("is it 3, or is it not? " * 4)
            imatrix, adapter, merged = outputs
            workshop.imatrix(self.model, text, imatrix, context=32, threads=1)
            workshop.finetune(self.model, text, adapter, context=32, epochs=1, threads=1)
            workshop.merge_lora(self.model, adapter, merged, threads=1)
            return [np.fromfile(each, np.uint8) for each in outputs]


def workshop_cases(folder):
    rng = np.random.default_rng(0)
    values, importance = rng.normal(0, 0.02, (9, 512)), np.exp(rng.normal(0, 2, (1, 512)))
    return {
        "quantizing": QuantizingCase(values.astype(np.float32), importance.astype(np.float32)),
        "tools": ToolsCase(write_tiny_model(folder / "base.gguf", format="Q4_0", layers=1)),
    }
