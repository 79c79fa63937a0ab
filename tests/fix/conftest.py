import importlib
import json

import pytest

from haoline_analysis.base import child


@pytest.fixture
def in_process(monkeypatch):
    """Answer for each child process here, which saves starting it. What passes between the two is still JSON."""

    def run(module, request, *_):
        reply = importlib.import_module(module).answer(json.loads(json.dumps(request)))
        return json.loads(json.dumps(reply))

    monkeypatch.setattr(child, "run", run)
