import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode


class TextFile(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def journey(snapshot):
    """Press each group of keys in turn, and compare every screen on the way with the saved ones."""

    async def walk(driver, *steps):
        screens = []
        for keys in steps:
            await driver.press(keys)
            screens.append(f"=== {keys or 'start'}\n{driver.text()}")
        assert "".join(screens) == snapshot.use_extension(TextFile)

    return walk
