import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants, hf_hub_download

from puna.errors import CancelledError, ModelFileError, ModelNotFoundError, PunaError, UnsupportedError
from puna.formats.reader import read_gguf
from puna.hub import convert_to, resolve
from puna.hub.cache import RECORD, find_model, list_entries, remove_model
from tests.convert.checkpoints import write_checkpoint
from tests.formats.raw_gguf import raw_gguf, tensor, uint32

SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
GGUFS = {
    "README.md": b"hello",
    "m-Q4_K_M.gguf": raw_gguf([uint32("bits", 4)]),
    "mmproj-F16.gguf": raw_gguf(),
    **{
        name: raw_gguf([uint32("split.no", n), uint32("split.count", 2)], [tensor(f"t{n}")])
        for n, name in enumerate(SHARDS)
    },
}
RESOLVE = [
    sys.executable,
    "-c",
    "import sys; from puna.hub import resolve; print(resolve(sys.argv[1]), *sys.modules)",
]


@pytest.fixture(autouse=True)
def repositories(hub, tmp_path):
    folder = write_checkpoint(tmp_path / "source", shards=2, files={"consolidated.safetensors": b"unwanted"})
    hub.repositories["me/tiny"] = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.repositories["me/gguf"] = dict(GGUFS)


def kept():
    return sorted(path.name for entry in list_entries() for path in entry.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("lists_sizes", [True, False])
def test_only_the_chosen_file_is_fetched_and_only_once(hub, lists_sizes):
    reports, hub.lists_sizes = [], lists_sizes
    path = resolve("me/gguf", reports.append)
    assert read_gguf(path).metadata["bits"] == 4 and hub.downloads == ["m-Q4_K_M.gguf"]
    assert {(each.stage, each.total) for each in reports} == {("download", path.stat().st_size)}
    assert len({each.done for each in reports}) > 2 and reports[-1].done == reports[-1].total
    hub.requests.clear()
    assert resolve("me/gguf") == resolve("ME/gguf:q4_k_m") == path and not hub.requests
    assert resolve("me/gguf:m-Q4_K_M.gguf") == path and kept() == ["m-Q4_K_M.gguf", RECORD]


def test_a_split_model_in_a_folder_does_not_become_the_default():
    assert list(read_gguf(resolve("me/gguf:Q8_0")).tensors) == ["t0", "t1"]
    assert resolve("me/gguf").name == "m-Q4_K_M.gguf"


def test_a_checkpoint_is_converted_and_only_the_result_is_kept(hub):
    reports = []
    assert read_gguf(resolve("me/tiny", reports.append)).tensors["output.weight"].format.name == "Q8_0"
    assert list(dict.fromkeys(each.stage for each in reports)) == ["download", "convert"]
    assert kept() == ["model.gguf", RECORD] and "consolidated.safetensors" not in hub.downloads
    assert read_gguf(resolve("me/tiny:BF16")).tensors["output.weight"].format.name == "BF16"


def test_a_cached_model_needs_no_network_and_no_slow_import(hub):
    path = resolve("me/tiny")
    hub.requests.clear()
    found, *modules = subprocess.check_output([*RESOLVE, "me/tiny"], text=True).split()
    assert found == str(path) and not hub.requests
    assert not {"huggingface_hub", "gguf", "puna.convert", "filelock"} & set(modules)


def test_converting_to_a_file_leaves_nothing_in_the_cache(tmp_path):
    convert_to("me/tiny", tmp_path / "out.gguf", "f16")
    assert read_gguf(tmp_path / "out.gguf").metadata["general.name"] == "tiny" and not list_entries()


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.repositories["me/tiny"]["config.json"] = b'{"architectures": ["Other"]}'
    with pytest.raises(UnsupportedError, match="Other"):
        resolve("me/tiny")
    assert not any(name.endswith(".safetensors") for name in hub.downloads) and not list_entries()


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize("name", ["me/tiny", "me/gguf"])
def test_the_hugging_face_cache_is_used_and_not_depended_on(hub, name, outage):
    for file in hub.repositories[name]:
        hf_hub_download(name, file)
    hub.downloads.clear()
    hub.outage = outage
    path = resolve(name)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert not hub.downloads and find_model(name) == path and read_gguf(path).metadata


def test_refusals_say_what_to_do(hub, monkeypatch):
    def refusal(source):
        with pytest.raises(ModelNotFoundError) as raised:
            resolve(source)
        assert "\n" not in str(raised.value) and not list_entries()
        return str(raised.value)

    assert "no such file or repository" in refusal("me/absent")
    assert refusal("me/gguf:Q2_K") == "me/gguf has no Q2_K; it has Q8_0, Q4_K_M"
    assert "it has Q8_0, F32, F16, BF16, Q6_K" in refusal("me/tiny:IQ2_XXS")
    del hub.repositories["me/gguf"][SHARDS[1]]
    assert f"lacks the file {SHARDS[1]}" in refusal("me/gguf:Q8_0")
    hub.repositories["me/other"] = {"pytorch_model.bin": b"", "config.json": b"{}", "../outside.gguf": b""}
    assert "holds neither" in refusal("me/other")
    hub.gated.add("me/gguf")
    assert "is gated" in refusal("me/gguf")
    hub.outage = True
    assert "503" in refusal("me/tiny")
    hub.stop()
    assert f"cannot download me/tiny from {hub.url}" in refusal("me/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal("me/tiny")


def test_a_web_page_is_not_cached_as_a_model(hub):
    hub.repositories["me/gguf"]["m-Q4_K_M.gguf"] = b"<html>Sign in</html>"
    with pytest.raises(ModelFileError, match="not a GGUF"):
        resolve("me/gguf")
    assert not list_entries()


def test_a_dropped_connection_is_resumed(hub):
    hub.breaks["m-Q4_K_M.gguf"] = 1
    assert resolve("me/gguf").read_bytes() == GGUFS["m-Q4_K_M.gguf"]


def test_whole_shards_outlast_a_failed_download(hub):
    hub.breaks[SHARDS[1]] = 100
    with pytest.raises(ModelNotFoundError, match="cannot download"):
        resolve("me/gguf:Q8_0")
    (entry,) = list_entries()
    assert (entry.read().name, entry.model()) == ("me/gguf:Q8_0", None)
    hub.breaks.clear()
    assert len(read_gguf(resolve("me/gguf:Q8_0")).tensors) == 2 and hub.downloads.count(SHARDS[0]) == 1


@pytest.mark.parametrize("stop", [CancelledError, KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize(("name", "stage"), [("me/gguf", "download"), ("me/tiny", "convert")])
def test_the_reporter_stops_the_work_with_its_own_exception(name, stage, stop):
    def report(progress):
        if progress.stage == stage and progress.done:
            raise stop

    with pytest.raises(stop):
        resolve(name, report)
    assert find_model(name) is None and not any(".gguf" in each or "incomplete" in each for each in kept())


def test_a_killed_download_is_listed_and_then_replaced(hub):
    hub.stalls = "m-Q4_K_M.gguf"
    with subprocess.Popen([*RESOLVE, "me/gguf"]) as process:
        assert hub.stalled.wait(30)
        with pytest.raises(PunaError, match="another process"):
            remove_model("me/gguf")
        process.kill()
    assert [entry.model() for entry in list_entries()] == [None]
    hub.resume.set()
    assert resolve("me/gguf").read_bytes() == GGUFS["m-Q4_K_M.gguf"] and kept() == ["m-Q4_K_M.gguf", RECORD]


def test_two_processes_share_one_download(hub):
    hub.stalls = "m-Q4_K_M.gguf"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(resolve, "me/gguf")
        assert hub.stalled.wait(30)
        with subprocess.Popen(
            [*RESOLVE, "me/gguf"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as second:
            assert any(b"waiting for another process" in line for line in second.stderr)
            hub.resume.set()
            assert second.stdout.read().split()[0].decode() == str(first.result())
    assert hub.downloads == ["m-Q4_K_M.gguf"]


@pytest.mark.parametrize("victim", [RECORD, "m-Q4_K_M.gguf"])
def test_a_damaged_entry_is_fetched_again(victim):
    resolve("me/gguf").with_name(victim).write_text("[")
    assert resolve("me/gguf").read_bytes() == GGUFS["m-Q4_K_M.gguf"] and len(list_entries()) == 1
