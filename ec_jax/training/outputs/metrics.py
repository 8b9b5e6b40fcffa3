"""`metrics.jsonl` and the TensorBoard events."""

import io
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ec_jax.runtime.files import append_bytes, open_atomic, translate_write_errors
from ec_jax.training.state import Record


def _encode_event(**fields: Any) -> bytes:
    content = io.BytesIO()
    RecordWriter(content).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return content.getvalue()


def _encode_record(record: Record) -> bytes:
    values = [
        Summary.Value(tag=f"{name}/{record['stage'].replace(' ', '_')}", simple_value=value)
        for name, value in record.items()
        if name not in ("stage", "epoch")
    ]
    return _encode_event(step=record["epoch"], summary=Summary(value=values))


class MetricsLog:
    """Writes each epoch's record immediately, in the calling thread, so that a full disk is reported there."""

    def __init__(self, workdir: Path, saved: Sequence[Record]) -> None:
        """Rewrites both logs from `saved`, the checkpoint's records, so that an epoch run twice appears once."""
        self._jsonl_path = workdir / "metrics.jsonl"
        self._events_path = workdir / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
        with open_atomic(self._jsonl_path) as file:
            file.writelines(json.dumps(record) + "\n" for record in saved)
        with translate_write_errors(self._events_path.parent):
            self._events_path.parent.mkdir(exist_ok=True)
            for path in self._events_path.parent.glob("events.out.tfevents.*"):
                path.unlink()
        append_bytes(
            self._events_path, _encode_event(file_version="brain.Event:2") + b"".join(map(_encode_record, saved))
        )

    def append_record(self, record: Record) -> None:
        append_bytes(self._jsonl_path, f"{json.dumps(record)}\n".encode())
        append_bytes(self._events_path, _encode_record(record))
