"""The models' files: converted by Puna, quantized by llama.cpp, and kept for the next run."""

import os
import sys
from pathlib import Path

from puna.hub import convert_to
from puna.paths import cache_folder, written_whole
from tests.designs import REALISTIC
from tests.tiny_models import write_tiny_model

REPOSITORIES = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Granite-1B-MoE": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
ENCODERS = {"MiniLM-L6": "sentence-transformers/all-MiniLM-L6-v2"}
ENCODER_DECODERS = {"Flan-T5-small": "google/flan-t5-small", "Flan-T5-base": "google/flan-t5-base"}
# Four of SmolLM2-1.7B's layers with random bits, for formats that llama.cpp would take hours to quantize to.
RANDOM = "Random-270M"
RANDOM_SHAPE = {"width": 2048, "hidden": 8192, "heads": 32, "kv_heads": 32, "layers": 4, "context": 8192}
FOLDER = Path(os.environ.get("PUNA_BENCHMARK_FILES") or cache_folder() / "benchmarks")


def path_of(model, file_type):
    return FOLDER / f"{model}-{file_type}.gguf"


def model_file(model, file_type):
    path = path_of(model, file_type)
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        if model == RANDOM:
            with written_whole(path) as partial:
                write_tiny_model(partial, format=file_type, **RANDOM_SHAPE)
        elif model in REALISTIC:
            with written_whole(path) as partial:
                REALISTIC[model].write(partial, file_type)
        elif file_type == "F16":
            convert_to((REPOSITORIES | ENCODERS | ENCODER_DECODERS)[model], path, "f16")
        else:
            from benchmarks.llama import quantize  # Not at the top, so that Puna's process never loads it.

            with written_whole(path) as partial:
                quantize(model_file(model, "F16"), partial, file_type)
    return path


if __name__ == "__main__":
    model_file(*sys.argv[1:])
