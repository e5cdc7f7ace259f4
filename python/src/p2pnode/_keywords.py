"""The peer's names for settings, spelled as the keywords of ``join``."""

from __future__ import annotations

import re

# Those of join's keywords that the peer has a name for. A test holds this list to join's.
KEYWORDS = frozenset(
    [
        *("study", "peers", "min_peers", "wait", "timeout", "rounds", "strategy", "buffer"),
        *("max_staleness", "select", "compress", "buffers", "secure", "init", "frozen", "dir"),
        *("peer_name", "bootstrap", "listen", "announce", "map_ports", "static", "network"),
        *("network_key", "allow", "open", "role", "inbound", "outbound", "api", "metrics"),
        *("epsilon", "delta", "colluders", "sampling_rate", "steps", "cohort"),
        *("invite", "invited_only", "tls_cert", "tls_key", "memory"),
    ]
)

_NAMED = re.compile(
    r"""
      "(?:[^"\\]|\\.)*"             # a user's text, which stays as it is
    | \bp2pnode(?:\ [a-z]+)*\ --.*  # and so does a command line to paste
    | \B(?:`(?P<setting>[a-z][a-z0-9-]*)`\B | --(?P<flag>[a-z][a-z0-9-]*))
      (?:\ (?=[A-Z]{2,}\b|/))?  # before an example of its value
    """,
    re.VERBOSE,
)


def keyword_of(setting: str) -> str:
    """``name`` is the job's in ``join``, so the peer's has another keyword."""
    return "peer_name" if setting == "name" else setting.replace("-", "_")


def with_keywords(text: str) -> str:
    """The API names a setting in backticks. The program's log, and older peers, name its flag."""

    def spell(match: re.Match[str]) -> str:
        keyword = keyword_of(match["setting"] or match["flag"] or "")
        return f"{keyword}=" if keyword in KEYWORDS else match[0]

    return _NAMED.sub(spell, text)
