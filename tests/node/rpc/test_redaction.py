import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from ddplaunch.node.rpc.redaction import redact

WRITERS = [
    *(str, repr, ascii, json.dumps, shlex.quote, quote, quote_plus),
    lambda text: repr(text.encode()),
    lambda text: repr(f'"{text}"'),
    lambda text: repr(json.dumps({"key": text})),
    lambda text: json.dumps(text, ensure_ascii=False),
]


@pytest.mark.parametrize("value", ["k3y\\z9q", "k3y'z9q", "k3y'\"z9q", "k3y/é😀 z9q", "k3y_\nz9q_"])
def test_a_secret_is_found_however_it_is_written(value):
    for write in WRITERS:
        hidden = redact(f"bad {write(value)} here", {"KEY": value})
        assert "<KEY>" in hidden and "k3y" not in hidden and "z9q" not in hidden, hidden


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("bad hf_0123", "bad <KEY>"),
        ("bad 'hf_0123...efghij' here", "bad '<KEY>...<KEY>' here"),
        ("cdefghij is bad", "<KEY> is bad"),
        ("bad hf_0123456789abcd here", "bad <KEY> here"),
        ("123456789abcdefg", "<KEY>"),
        ("hf_0123 is another", "hf_0123 is another"),
    ],
)
def test_what_a_cut_leaves_of_a_secret_is_found(text, hidden):
    assert redact(text, {"KEY": "hf_0123456789abcdefghij"}) == hidden


def test_words_and_paths_that_only_resemble_a_value_stay():
    secrets = {"MODE": "online", "ONE": "1", "CACHE": "/home/ubuntu/project/cache"}
    text = "online_net online 1 /home/ubuntu/project/train.py"
    assert redact(text, secrets) == "online_net <MODE> 1 /home/ubuntu/project/train.py"


def test_a_secret_that_begins_with_another_is_hidden_whole():
    assert redact("a s3cret-more b", {"A": "s3cret", "B": "s3cret-more"}) == "a <B> b"
