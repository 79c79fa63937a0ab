import json

import pytest


@pytest.fixture
def diagnose(haoline):
    def invoke(*arguments):
        status, out, err = haoline("diagnose", *arguments, "--json")
        assert status == 0, err
        assert haoline("diagnose", *arguments, "--out-md", "out.md")[0] == 0
        return json.loads(out)

    return invoke
