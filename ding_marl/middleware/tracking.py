"""The stage that sends a run's rows to experiment trackers."""

import contextlib
import json
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ding_marl.errors import notice
from ding_marl.middleware.context import Context
from ding_marl.registry import SINK_REGISTRY
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import RunFolder
from ding_marl.runs.sinks import Sink, TrackedRun

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class Tracking:
    """Sends rows once a checkpoint covers them, since a tracker cannot take back those that a resume drops.

    A tracker that fails is left alone until the run ends, and is then given all that it lacks.
    """

    def __init__(self, trainer: "Trainer") -> None:
        self._config, self._stages = trainer.config, trainer.stages
        self._sinks: dict[Sink, str] = {
            SINK_REGISTRY.build(each.type, **each.arguments()): each.type for each in self._config.log.to
        }
        self._sent: dict[Sink, int] = {}  # for each open one, the step of its last row
        self._final_step = 0
        self._folder: RunFolder | None = None
        trainer.resources.callback(self.close)

    def start(self, ctx: Context) -> None:
        self._folder = RunFolder(ctx.policy.run_dir)
        self._open(self._folder)

    def __call__(self, ctx: Context) -> None:
        step = (
            self._stages.built_in["checkpointer"].saved_step
            if "checkpointer" in self._stages
            else ctx.env_step
        )
        if step > self._final_step:
            self._final_step = step
            self._send()

    def finish(self, ctx: Context) -> None:
        self(ctx)

    def close(self) -> None:
        """Also after a crash, which summary.json then records."""
        if (folder := self._folder) is None:
            return
        self._open(folder)
        self._send()
        for sink in list(self._sent):
            with self._forgiving(sink):
                sink.close(json.loads(folder.summary.read_bytes()))
        self._folder = None

    def _open(self, folder: RunFolder) -> None:
        file = folder.path / "tracking_id"
        for sink in [each for each in self._sinks if each not in self._sent]:
            with self._forgiving(sink):
                if not file.exists():
                    write_text(file, uuid.uuid4().hex)
                name, values = folder.path.name, self._config.recordable()[0]
                self._sent[sink] = sink.open(
                    TrackedRun(file.read_text("ascii").strip(), name, folder.path, values)
                )

    def _send(self) -> None:
        for sink, sent in list(self._sent.items()):
            with self._forgiving(sink):
                rows = self._stages.built_in["logger"].rows
                if rows := [row for row in rows if sent < row["env_step"] <= self._final_step]:
                    sink.write(rows)
                    self._sent[sink] = rows[-1]["env_step"]

    @contextlib.contextmanager
    def _forgiving(self, sink: Sink) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._sent.pop(sink, None)
            notice(
                f"The tracker '{self._sinks[sink]}' failed ({error!r}). metrics.jsonl has every row, and "
                "the end of the run, or `ding-marl resume`, sends those that it lacks."
            )
