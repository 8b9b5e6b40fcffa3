"""Tests of the open-file limit for record shards."""

import resource

import pytest

from ec_jax.data.images import records


@pytest.mark.parametrize(("num_shards", "expected"), [(8, []), (4096, [(8192, 9000)]), (20_000, [(9000, 9000)])])
def test_records_raise_the_open_file_limit_only_when_needed(monkeypatch, num_shards, expected):
    limits = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (4096, 9000))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limit: limits.append(limit))
    records._allow_open_files(num_shards)
    assert limits == expected
