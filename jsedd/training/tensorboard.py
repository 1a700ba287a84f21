"""TensorBoard's events, written in the caller's thread so that a full disk is an ordinary error."""

import time

from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from jsedd import storage


class Board:
    """Events from `first_step` on replace those of earlier attempts."""

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        self._folder = folder
        # The writer appends, so off a real disk it writes to a local folder, which `flush` copies.
        self._local = folder if storage.is_disk(folder) else epath.Path(storage.scratch_folder())
        self._local.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(self._local / "events"), f".{time.time_ns()}")
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, scalars: dict[str, float | None], samples: list[str]) -> None:
        for name, value in scalars.items():
            if value is not None:
                self._write(step, summary=summary.scalar(name, value))
        for index, sample in enumerate(samples):
            # Indented, so that it is shown as it is and not as Markdown.
            self._write(step, summary=summary.text(f"samples/{index}", "    " + sample.replace("\n", "\n    ")))

    def flush(self) -> None:
        self._writer.flush()
        if self._local != self._folder:
            storage.copy_folder(self._local, self._folder)

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **content: object) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
