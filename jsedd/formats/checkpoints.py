"""A workdir's checkpoints: one Orbax folder a step, holding named arrays and a checksum of each."""

import contextlib
import json
import math
import uuid
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, PyTree

from jsedd import console, hosts
from jsedd.errors import InputError, JseddError, NonFiniteError, one_line
from jsedd.formats.tensors import named

VERSION = 1


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        """The steps whose save was completed, oldest first."""
        folders = [path for path in self.folder.iterdir() if path.name.isdigit()] if self.folder.exists() else []
        return sorted(int(path.name) for path in folders if ocp.path.step.is_path_finalized(path))

    def bounds(self) -> dict[int, float]:
        """The validation bound of each checkpoint that has one."""
        notes = {step: self._notes(step) for step in self.steps()}
        return {step: note["bound"] for step, note in notes.items() if note.get("bound") is not None}

    def best(self) -> int | None:
        bounds = self.bounds()
        return min(bounds, key=lambda step: bounds[step], default=None)

    def restore(self, step: int, like: PyTree) -> PyTree:
        """The arrays named in `like`, with its shardings. Hosts need not be those that saved."""
        folder = self.folder / str(step)
        if self._notes(step).get("format_version", VERSION) > VERSION:
            raise JseddError(f"{folder} has a newer format than this jsedd reads: upgrade jsedd")
        wanted, fault = _by_key(like), ""
        try:
            stored = _read(folder, wanted)
        except Exception as error:  # Orbax and TensorStore raise many kinds, and wrap some in a bare Exception.
            fault = one_line(error.__cause__ or error)
        if hosts.everywhere(not fault):
            sums, _ = jax.device_get(_inspect(stored["arrays"]))
            changed = [key for key in wanted if sums[key] != stored["checksums"][key]]
            if not changed:
                return jax.tree.unflatten(jax.tree.structure(like), [stored["arrays"][key] for key in wanted])
            fault = f"{changed[0]} fails its checksum"
        raise InputError(f"checkpoint {folder} is damaged or unreadable ({fault or 'on another host'})")

    def resume(self, like: PyTree) -> PyTree | None:
        """The newest whole checkpoint, or None if none was ever saved. Damaged ones are set aside, not deleted."""
        steps, faults = hosts.on_first(self.steps), {}
        for step in reversed(steps):
            try:
                state = self.restore(step, like)
            except InputError as error:
                faults[step] = error
                continue
            for damaged, fault in faults.items():
                console.say(f"{fault}: it is set aside")
                if hosts.is_first():
                    (self.folder / str(damaged)).rename(self.folder / f"{damaged}.damaged-{uuid.uuid4().hex[:6]}")
            hosts.everywhere(True)
            return state
        if faults:
            raise InputError(f"{faults[steps[-1]]}, and no other is whole: restore a copy, or use a new workdir")
        return None

    def _notes(self, step: int) -> dict:
        # Orbax's own reader would open every array as well.
        try:
            return dict(json.loads((self.folder / str(step) / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"])
        except (OSError, ValueError, KeyError, TypeError):  # `restore` is what reports damage.
            return {}


class Saver:
    """Saves in the background, and keeps the newest few checkpoints and the best. Every host makes the same calls."""

    def __init__(self, checkpoints: Checkpoints, keep: int) -> None:
        self.checkpoints, self.keep = checkpoints, keep
        self._writer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler())
        self.best_bound = hosts.on_first(self._start)

    def save(self, step: int, state: PyTree, bound: float | None) -> None:
        arrays = _by_key(state)
        sums, finite = jax.device_get(_inspect(arrays))
        if not finite:
            raise NonFiniteError(f"the weights are not finite at step {step:,}")
        self.wait()
        item = {"arrays": arrays, "checksums": {key: int(value) for key, value in sums.items()}}
        notes = {"format_version": VERSION, "bound": bound}
        with self._writing():
            self._writer.save(self.checkpoints.folder / str(step), ocp.args.PyTreeSave(item), custom_metadata=notes)
        self.best_bound = min(self.best_bound, math.inf if bound is None else bound)

    def check(self) -> None:
        """Raise if a save has failed in the background."""
        with self._writing():
            self._writer.check_for_errors()

    def wait(self) -> None:
        """Until the last save is whole. Only then are older ones deleted."""
        with self._writing():
            self._writer.wait_until_finished()
        if hosts.is_first() and (older := self.checkpoints.steps()[: -self.keep]):
            for step in set(older) - {self.checkpoints.best()}:
                (self.checkpoints.folder / str(step)).rmtree()

    def _start(self) -> float:
        folder = self.checkpoints.folder
        folder.mkdir(exist_ok=True)
        whole = {str(step) for step in self.checkpoints.steps()}
        for path in list(folder.iterdir()):
            if path.name not in whole and path.name.removesuffix(".orbax-checkpoint-tmp").isdigit():
                path.rmtree()  # A save that was cut short.
        return min(self.checkpoints.bounds().values(), default=math.inf)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise JseddError(
                f"cannot write a checkpoint in {self.checkpoints.folder} ({one_line(error)}): "
                "make room, and the same command resumes from the last whole one"
            ) from None


def _by_key(tree: PyTree) -> dict[str, Array]:
    return {name.replace("/", "."): leaf for name, leaf in named(tree).items()}


def _read(folder: epath.Path, wanted: dict[str, Array]) -> dict[str, dict]:
    # The bare handler has no barrier, at which one host would wait for another that had failed.
    handler = ocp.PyTreeCheckpointHandler()
    present = handler.metadata(folder)["arrays"]
    for key, leaf in wanted.items():
        if key not in present or present[key].shape != leaf.shape:
            raise ValueError(f"it has no tensor {key} of shape {leaf.shape}")
    item = {"arrays": wanted, "checksums": dict.fromkeys(wanted, 0)}
    placement = ocp.checkpoint_utils.construct_restore_args(item)
    return handler.restore(folder, args=ocp.args.PyTreeRestore(item, placement, partial_restore=True))


@jax.jit
def _inspect(arrays: dict[str, Array]) -> tuple[dict[str, Array], Array]:
    """The wrapping sum of each array's bits, which is the same under any sharding, and whether all are finite."""
    sums = {key: jax.lax.bitcast_convert_type(array, np.uint32).sum() for key, array in arrays.items()}
    return sums, jnp.stack([jnp.isfinite(array).all() for array in arrays.values()]).all()
