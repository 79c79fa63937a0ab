import importlib
import inspect
import pkgutil

import pytest

import haoline_tui
from haoline_tui import actions
from scripts import keys_doc


def classes():
    for found in pkgutil.walk_packages(haoline_tui.__path__, "haoline_tui."):
        if not found.name.endswith("__main__"):
            module = importlib.import_module(found.name)
            yield from (
                each for _, each in inspect.getmembers(module, inspect.isclass) if each.__module__ == found.name
            )


def test_the_docs_list_the_tables_keys():
    page = keys_doc.PAGE.read_text(encoding="utf-8")
    assert page == keys_doc.with_table(page), "run python -m scripts.keys_doc"


def test_every_binding_is_from_the_table_and_has_its_method():
    tabled = [binding for group in actions.TABLE for binding in group.bindings]
    bound = [(owner, binding) for owner in classes() for binding in vars(owner).get("BINDINGS", ())]
    for owner, binding in bound:
        assert binding in tabled or binding.key == "ctrl+c", (owner, binding)
        assert hasattr(owner, "action_" + binding.action.partition("(")[0]), (owner, binding)
    assert [binding for binding in tabled if binding not in [each for _, each in bound]] == []


@pytest.mark.parametrize("group", actions.TABLE, ids=lambda group: group.title)
def test_a_group_binds_no_key_twice_and_fits_the_help_column(group):
    keys = [key for binding in group.bindings for key in binding.key.split(",")]
    assert len(keys) == len(set(keys))
    assert all(len(action.shown) < 13 and len(action.text) <= 36 for action in group.actions)
