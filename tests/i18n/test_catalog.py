"""The built-in message catalogs."""

import re
import tomllib

import pytest
from helpers import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "templates/text").glob("*.toml")), ids=lambda path: path.name)
def test_messages_contain_no_conditional_logic(path):
    for message in tomllib.loads(path.read_text(encoding="utf-8")).values():
        for source in message.values() if isinstance(message, dict) else [message]:
            assert "{%" not in source
            for expression in re.findall(r"\{\{(.*?)\}\}", source, re.DOTALL):
                without_strings = re.sub(r"'[^']*'", "", expression)
                assert not re.search(r"\b(if|and|or)\b|[<>]", without_strings), source
