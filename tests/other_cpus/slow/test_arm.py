"""Puna itself on an arm64 Python under QEMU, against this CPU. Run `install_arm_python.sh` first."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest

from puna.jit.arm import Neon
from puna.kernels.unpack import FLOAT_FORMATS, QUANTIZED_FORMATS
from tests.other_cpus.cases import (
    SamplingCase,
    assert_same_bits,
    confidence_case,
    embedding_case,
    encoder_case,
    layer_cases,
    model_case,
    product_case,
)
from tests.other_cpus.cross_compile import ARM_LINUX, TARGETS, fill_cache, in_another_process
from tests.other_cpus.workshop import workshop_cases

PROJECT = Path(__file__).parents[3]
ARM = PROJECT / ".venv-arm"
WITH_DOT_PRODUCT, WITHOUT_DOT_PRODUCT = "neoverse-n1", "cortex-a72"
FORMATS = [*FLOAT_FORMATS, *QUANTIZED_FORMATS]
MODELS = {
    "dense": ("F16", "f16", "f16"),
    "experts": ("Q4_0", "q8_0", "q4_0", 5),
    "small-keys": ("Q8_0", "q4_0", "q8_0"),
}


def arm_python(cpu, *arguments):
    paths = os.pathsep.join(map(str, [PROJECT / "src", PROJECT, ARM / "packages"]))
    environment = {"PYTHONPATH": paths, "PUNA_CACHE": os.environ["PUNA_CACHE"]}
    command = [ARM / "usr/bin/qemu-aarch64-static", "-L", ARM, "-cpu", cpu, ARM / "usr/bin/python3"]
    return subprocess.check_output([*command, *arguments], env=environment, text=True)


def run_on_arm(cpu, cases, folder):
    (folder / "cases").write_bytes(pickle.dumps(cases))
    arm_python(cpu, Path(__file__).with_name("on_arm.py"), folder / "cases", folder / "results")
    return pickle.loads((folder / "results").read_bytes())


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        **{f"product-{format}": product_case(format) for format in FORMATS},
        **{f"embedding-{format}": embedding_case(format) for format in FORMATS},
        **{f"model-{name}": model_case(folder, *settings) for name, settings in MODELS.items()},
        "model-encoder": encoder_case(folder),
        **layer_cases(),
    }


@pytest.fixture(scope="module")
def neon_results(cases, tmp_path_factory):
    # Emulated, LLVM is slow, so this CPU compiles for it.
    in_another_process(fill_cache, list(cases.values()), Neon(ARM_LINUX, "generic", Neon.needs))
    return run_on_arm(WITH_DOT_PRODUCT, cases, tmp_path_factory.mktemp("neon"))


@pytest.mark.parametrize(
    ("cpu", "sets"), [(WITH_DOT_PRODUCT, ["neon", "portable"]), (WITHOUT_DOT_PRODUCT, ["portable"])]
)
def test_the_dot_product_is_detected(cpu, sets):
    assert arm_python(cpu, "-c", "from puna.jit import host; print(*host.supported())").split() == sets


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["product", "embedding"])
def test_neon_gives_the_same_bits_in_every_format(kind, format, cases, neon_results):
    assert_same_bits(neon_results[f"{kind}-{format}"], cases[f"{kind}-{format}"].run())


@pytest.mark.parametrize("name", [*MODELS, "encoder"])
def test_neon_gives_the_same_logits_and_replies(name, cases, neon_results):
    assert_same_bits(neon_results[f"model-{name}"], cases[f"model-{name}"].run())


@pytest.mark.parametrize("name", layer_cases())
def test_neon_gives_the_same_bits_in_every_kind_of_layer(name, cases, neon_results):
    assert_same_bits(neon_results[name], cases[name].run())


@pytest.mark.parametrize("case", [SamplingCase(chains=100), confidence_case()], ids=["samplers", "diffusion"])
def test_neon_samples_the_same_tokens(case, tmp_path):
    assert_same_bits(run_on_arm(WITH_DOT_PRODUCT, {"alone": case}, tmp_path)["alone"], case.run())


def test_neon_writes_the_same_files(tmp_path):
    chosen = workshop_cases(tmp_path)
    in_another_process(fill_cache, list(chosen.values()), Neon(ARM_LINUX, "generic", Neon.needs))
    for name, results in run_on_arm(WITH_DOT_PRODUCT, chosen, tmp_path).items():
        assert_same_bits(results, chosen[name].run())


def test_an_arm_without_the_dot_product_gives_the_same_bits(cases, tmp_path):
    chosen = {name: cases[name] for name in ("model-experts", "product-Q4_K", "product-IQ4_NL")}
    in_another_process(fill_cache, list(chosen.values()), TARGETS["portable-arm"])
    for name, results in run_on_arm(WITHOUT_DOT_PRODUCT, chosen, tmp_path).items():
        assert_same_bits(results, chosen[name].run())


def test_arm_compiles_its_own_kernels(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("PUNA_CACHE", str(tmp_path))
    case = cases["product-Q4_0"]
    assert_same_bits(run_on_arm(WITH_DOT_PRODUCT, {"alone": case}, tmp_path)["alone"], case.run())
