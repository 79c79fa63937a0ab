"""Where HaoLine keeps a user's files."""

from __future__ import annotations

from pathlib import Path

import platformdirs


def config() -> Path:
    return platformdirs.user_config_path("haoline")


def data() -> Path:
    return platformdirs.user_data_path("haoline")


def cache() -> Path:
    return platformdirs.user_cache_path("haoline")


def profiles() -> Path:
    return config() / "profiles"
