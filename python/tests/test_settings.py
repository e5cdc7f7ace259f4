"""``join`` against the program's table of job settings, which its help lists."""

import os
import re
import subprocess

import numpy as np
import pytest

import p2pnode
from p2pnode._client import Client
from p2pnode._keywords import KEYWORDS, with_keywords
from p2pnode._progress import _describe


def model():
    return {"w": np.zeros(2)}


def job_settings():
    usage = subprocess.check_output([os.environ["P2PNODE_BIN"], "--help"], text=True)
    [section] = re.findall(r"Job flags:\n.*?\n\n", usage, re.DOTALL)
    flags = {flag.replace("-", "_") for flag in re.findall(r"(?m)^ {6}--([a-z0-9-]+)", section)}
    return sorted(flags - {"job", "init", "study"})


class SentError(Exception):
    """Carries the request that would have opened a session."""


def test_each_job_setting_is_a_keyword_that_reaches_the_peer(peers, monkeypatch):
    request = Client.request

    def intercept(self, method, path, body=None, *more, **keywords):
        if path == "/v1/sessions":
            raise SentError(body)
        return request(self, method, path, body, *more, **keywords)

    def sent(**keywords):
        with pytest.raises(SentError) as caught:
            p2pnode.join("study", {"7": np.zeros(2)}, dir=peers[0].dir, **keywords)
        return caught.value.args[0]

    monkeypatch.setattr(Client, "request", intercept)
    settings = job_settings()
    assert "min_peers" in settings
    for keyword in settings:
        assert not sent().get(keyword), f"{keyword} has a default of its own"
        assert sent(**{keyword: "7"})[keyword] in ("7", ["7"], 7), keyword


def test_errors_name_keywords(peers, name, tmp_path):
    with pytest.raises(p2pnode.Error, match="max_staleness= needs buffer="):
        p2pnode.join(name, model(), dir=peers[0].dir, max_staleness=1)
    with pytest.raises(p2pnode.PeerError, match=r"map_ports= needs a port.*add listen=/ip4/"):
        p2pnode.join(name, model(), dir=tmp_path, map_ports=True)


def test_a_wait_names_keywords():
    status = {"job": "j", "waiting": "a quorum (a lower `min-peers` goes on)"}
    assert _describe(status) == "j: waiting for a quorum (a lower min_peers= goes on)"


@pytest.mark.parametrize(
    "text",
    [
        'tensor "a \\" `peers` --peers" differs',
        "a`peers`b.csv and a--peers",
        "`lr` and --lr are no keywords",
        "to watch it in a browser: p2pnode dashboard --dir /a",
    ],
)
def test_other_text_is_left_alone(text):
    assert with_keywords(text) == text


def test_the_keywords_that_errors_name_are_those_of_join():
    own = {"local", "share_frozen", "site_state", "ranks", "after_scale", "progress", "binary"}
    assert p2pnode.join.__kwdefaults__.keys() - own == KEYWORDS
