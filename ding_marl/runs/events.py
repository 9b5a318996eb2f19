"""The TensorBoard events that mirror metrics.jsonl."""

import contextlib
import struct
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.options import flatten
from ding_marl.errors import notice
from ding_marl.runs.files import GrowingFile
from ding_marl.runs.outages import Outage

_COUNTERS = ("env_step", "agent_step", "episode", "train_iter")


class Events:
    """tensorboardX only encodes these. Its own writer has a thread whose death blocks the caller for ever."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        for old in folder.glob("events.out.tfevents.*"):  # they cannot be cut short, so all is written again
            with contextlib.suppress(OSError):
                old.unlink()
        self._file = GrowingFile(folder / f"events.out.tfevents.{time.time():.0f}.ding-marl", 0)
        self._outage, self._broken = Outage("TensorBoard's events"), False
        self._append(lambda: [{"file_version": "brain.Event:2"}])
        # This makes TensorBoard forget the old events, whose file Windows keeps while TensorBoard reads it.
        self._append(lambda: [{"session_log": {"status": "START"}}, *_hyperparameters(config)])

    def add(self, row: Any) -> None:
        if isinstance(row, Mapping) and "env_step" in row:
            numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
            values = [{"tag": _grouped(name), "simple_value": value} for name, value in numbers.items()]
            self._append(lambda: [{"step": row["env_step"], "summary": {"value": values}}])

    def flush(self) -> None:
        if self._file.pending:
            self._outage.attempt(self._file.flush)

    def _append(self, events: Callable[[], list[dict[str, Any]]]) -> None:
        if self._broken:
            return
        try:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.record_writer import masked_crc32c

            for fields in events():
                event = Event(wall_time=time.time(), **fields).SerializeToString()
                for part in (struct.pack("<Q", len(event)), event):  # a TFRecord
                    self._file.pending += part + struct.pack("<I", masked_crc32c(part))
        except Exception as error:
            self._broken = True
            notice(f"tensorboardX failed ({error!r}), so further metrics go to metrics.jsonl alone.")


def _grouped(name: str) -> str:
    """TensorBoard puts the tags with one prefix on one page."""
    return name if "/" in name else f"{'progress' if name in _COUNTERS else 'learn'}/{name}"


def _hyperparameters(config: Mapping[str, Any]) -> Iterable[dict[str, Any]]:
    from tensorboardX.summary import hparams

    values = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in flatten(config)
        if key != "planned" and value not in (None, [], {})
    }
    scores = dict.fromkeys(("eval/mean_return", "train/mean_return"), 0)
    return [{"summary": each} for each in hparams(values, scores)[:2]]
