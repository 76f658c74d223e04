"""The real models' files: converted by Puna, quantized by llama.cpp, and kept for the next run."""

import os
from pathlib import Path

from puna.hub import convert_to
from puna.paths import cache_folder, written_whole

REPOSITORIES = {
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Granite-1B-MoE": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
FOLDER = Path(os.environ.get("PUNA_BENCHMARK_FILES") or cache_folder() / "benchmarks")


def model_file(model, file_type):
    path = FOLDER / f"{model}-{file_type}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        if file_type == "F16":
            convert_to(REPOSITORIES[model], path, "f16")
        else:
            from benchmarks.llama import quantize  # Not at the top, so that Puna's process never loads it.

            with written_whole(path) as partial:
                quantize(model_file(model, "F16"), partial, file_type)
    return path
