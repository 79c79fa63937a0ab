import gzip
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from haoline_analysis import load
from haoline_analysis.hardware import detect
from haoline_tui.cli import run
from haoline_tui.examples import EXAMPLE
from tests.llm_server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

CORPUS = Path(__file__).parents[2] / "shared/corpus"


def pytest_configure():
    """Children inherit an ignored signal, as under nohup, but not a handler. Ours must start with the defaults."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, GPU or tmux."""
    for name in [
        name for name in os.environ if name.startswith("HAOLINE_") or name.endswith(("_API_KEY", "_BASE_URL"))
    ]:
        monkeypatch.delenv(name)
    for name in (
        "TMUX",
        "NO_COLOR",
        "FORCE_COLOR",
        "LC_ALL",
        "LC_CTYPE",
        *(f"{api}_VISIBLE_DEVICES" for api in ("CUDA", "HIP", "ROCR")),
    ):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name.lower()))
    monkeypatch.setenv("LANG", "en_US.UTF-8")
    monkeypatch.setattr(detect, "gpus", tuple)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """The path of one of our weightless exports of a real architecture."""
    folder = tmp_path_factory.mktemp("zoo")

    def path_of(name):
        path = folder / f"{name}.onnx"
        if not path.exists():
            packed = Path(__file__).parent / f"models/{name}.onnx.gz"
            path.write_bytes(EXAMPLE.read_bytes() if name == "bert_base" else gzip.decompress(packed.read_bytes()))
        return path

    return path_of


@pytest.fixture(scope="session")
def loaded(zoo):
    models = {}
    return lambda name: models.get(name) or models.setdefault(name, load(zoo(name)))


@pytest.fixture
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the third-party sample files are not part of this repository")
    return CORPUS


@pytest.fixture
def haoline(capsys):
    """Run a command, and give its status, stdout and stderr."""

    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return invoke


@pytest.fixture
def refused(haoline):
    """Run a command that must fail cleanly, and give its one line."""

    def invoke(*arguments):
        status, out, err = haoline(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err

    return invoke


@pytest.fixture
def server():
    started = Server()
    yield started
    started.close()
