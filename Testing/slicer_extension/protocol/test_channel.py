import json

import numpy as np
import pytest

from DualStreamRegistrationLib.protocol import channel

VALUES = np.random.default_rng(0).normal(size=(20, 30, 7))


@pytest.mark.parametrize("array", [VALUES, VALUES.T, VALUES[::2], VALUES[:0], VALUES > 0, np.float32(1.5)])
def test_read_message_returns_written_array(tmp_path, array):
    channel.run_steps(channel.write_message({"array": array}, tmp_path / "message"))
    actual = channel.run_steps(channel.read_message(tmp_path / "message"))["array"]
    np.testing.assert_array_equal(actual, array, strict=True)


def test_write_message_yields_between_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "CHUNK_BYTES", 1000)
    assert len(list(channel.write_message(VALUES, tmp_path / "message"))) == -(-VALUES.nbytes // 1000)


def test_write_message_refers_to_no_numpy_module(tmp_path):
    """numpy 2 pickles name modules that numpy 1.26 lacks."""
    channel.run_steps(channel.write_message([VALUES, VALUES.sum()], tmp_path / "message"))
    assert b"numpy" not in (tmp_path / "message").read_bytes()


def test_read_message_deletes_file(tmp_path):
    channel.run_steps(channel.write_message(VALUES, tmp_path / "message"))
    channel.run_steps(channel.read_message(tmp_path / "message"))
    assert not (tmp_path / "message").exists()


def test_read_last_event_ignores_incomplete_line(tmp_path):
    channel.write_event(tmp_path, stage="Größe")
    with open(tmp_path / channel.EVENTS_FILE, "a") as file:
        file.write(json.dumps({"done": True})[:5])
    assert channel.read_last_event(tmp_path) == {"stage": "Größe"}
