"""Models that are opened before they are downloaded, and those in Ollama's store."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from haoline_analysis import analyze, load
from haoline_analysis.base.addresses import HubAddress, hub_address
from tests import damage
from tests.hub_files import LLAMA_70B, llama_tensors, write_folder
from tests.hub_server import COMMIT, TOKEN, Hub

SMALL = LLAMA_70B | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
GGUF = damage.SAMPLES / "model.gguf"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (tmp_path / "served/acme").mkdir(parents=True)
    server = Hub(tmp_path / "served")
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def small(folder):
    Path(folder).parent.mkdir(parents=True, exist_ok=True)
    return write_folder(folder, SMALL, llama_tensors(SMALL), shards=2)


def totals(path):
    return analyze(load(path)).totals


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        ("hf://a/b.1", HubAddress("a/b.1")),
        ("hf://a/b@v2/sub/x.gguf", HubAddress("a/b", "v2", "sub/x.gguf")),
        ("hf://a/b@refs/pr/3/config.json", HubAddress("a/b", "refs/pr/3", "config.json")),
        ("hf.co/a/b:Q8_0", HubAddress("a/b", tag="Q8_0")),
        ("https://huggingface.co/a/b/?library=vllm", HubAddress("a/b")),
        ("https://huggingface.co/a/b/tree/main", HubAddress("a/b", "main")),
        (
            "https://huggingface.co/a/b/resolve/refs%2Fpr%2F3/x%20y.gguf?download=true",
            HubAddress("a/b", "refs/pr/3", "x y.gguf"),
        ),
        ("models/hf/a/b", None),
    ],
)
def test_addresses(typed, address):
    assert hub_address(Path(typed)) == address
    assert address is None or hub_address(address.path) == address._replace(tag="")


def test_a_large_model_is_read_from_its_headers_alone(hub, haoline):
    write_folder("served/acme/big", LLAMA_70B, llama_tensors(LLAMA_70B), shards=30)
    status, out, err = haoline("inspect", "hf://acme/big", "--json")
    assert status == 0, err
    figures = json.loads(out)["totals"]
    assert (figures["parameters"], figures["weight_bytes"], figures["complete"]) == (
        70_553_706_496,
        141_107_412_992,
        True,
    )
    assert hub.sent < 3 * 2**20
    assert not Path("cache").exists()


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize("ending", ["", "@refs/pr/1", "/model-00002-of-00002.safetensors"])
def test_it_is_the_same_as_on_disk(hub, ending, takes_ranges):
    hub.takes_ranges = takes_ranges
    assert totals(small("served/acme/small")) == totals(f"hf://acme/small{ending}")


def test_a_gguf_repository_lists_its_quantizations(hub, refused):
    Path("served/acme/g/Q8_0").mkdir(parents=True)
    for name in ("m-Q2_K.gguf", "m-Q4_K_M.gguf", "Q8_0/m-Q8_0.gguf", "mmproj-F16.gguf"):
        shutil.copy(GGUF, f"served/acme/g/{name}")
    graph = load("hf://acme/g").graph
    assert graph.title == "acme/g/m-Q4_K_M.gguf"
    assert [mix in graph.metadata["quantizations"] for mix in ("Q2_K", "Q4_K_M", "Q8_0", "F16")] == [True] * 3 + [False]
    assert str(load("hf://acme/g:q8_0").graph.path) == "hf://acme/g/Q8_0/m-Q8_0.gguf"
    assert totals("hf://acme/g/m-Q2_K.gguf") == totals(GGUF)
    assert "It has" in refused("inspect", "hf://acme/g:Q5_0")


@pytest.mark.parametrize(
    ("address", "word"),
    [
        ("hf://acme/absent", "hf://acme/absent was not found"),
        ("hf://acme/gated", "is gated"),
        ("hf://acme/small@v9", "no revision v9"),
        ("hf://acme/small/confg.json", "Did you mean config.json"),
        ("hf://acme/small/model.onnx", "hf download acme/small model.onnx"),
        ("hf://acme", "OWNER/NAME"),
    ],
)
def test_each_refusal_is_one_line(hub, refused, address, word):
    small("served/acme/gated")
    (small("served/acme/small") / "model.onnx").write_bytes(b"\x08")
    assert word in refused("inspect", address)


def test_the_users_token_opens_a_gated_model(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert totals(small("served/acme/gated")) == totals("hf://acme/gated")


@pytest.mark.parametrize("fault", ["offline", "failing", "gone"])
def test_without_the_hub_only_a_cached_model_opens(hub, refused, monkeypatch, fault):
    snapshot = small(f"cache/models--acme--small/snapshots/{COMMIT}")
    Path("cache/models--acme--small/refs").mkdir()
    Path("cache/models--acme--small/refs/main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", fault == "offline")
    hub.status = 503
    if fault == "gone":
        hub.shutdown()
        hub.server_close()
    report = analyze(load("hf://acme/small"))
    assert (report.totals, report.model.graph.title) == (totals(snapshot), "acme/small")
    assert "cache" in report.assumptions[-1]
    assert ("HTTP 503" if fault == "failing" else "offline") in refused("inspect", "hf://acme/other")
    assert fault == "failing" or not hub.requests


def test_cached_files_are_not_fetched_again(hub):
    shutil.copytree(small("served/acme/small"), f"cache/models--acme--small/snapshots/{COMMIT}")
    assert totals("hf://acme/small").complete
    assert hub.requests == ["/api/models/acme/small"]


def test_only_an_address_touches_the_network(hub, refused):
    small("served/acme/small")
    assert "hf://acme/small" in refused("inspect", "acme/small")
    assert not hub.requests


def test_an_ollama_model_by_its_name(monkeypatch, refused, tmp_path):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    digest = "ab" * 32
    manifests = Path("store/manifests/registry.ollama.ai/library/tiny1.5")
    manifests.mkdir(parents=True)
    Path("store/blobs").mkdir()
    shutil.copy(GGUF, f"store/blobs/sha256-{digest}")
    layers = [{"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}]
    for tag in ("latest", "instruct"):
        (manifests / tag).write_text(json.dumps({"layers": layers}))
    for name in ("tiny1.5", "tiny1.5:instruct", "ollama://tiny1.5:instruct"):
        assert totals(name) == totals(GGUF)
    assert load("tiny1.5").graph.title == "tiny1.5:latest"
    assert "ollama pull other:8b" in refused("inspect", "ollama://other:8b")
