"""Cloud TPU types, with the figures that Google publishes for them."""

import math
from dataclasses import dataclass

from jsedd.errors import InputError, suggest

_FLAT = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_CUBIC = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16", "8x16x16")


@dataclass(frozen=True)
class Chip:
    generation: str
    gcloud_name: str
    runtime_version: str
    counted_per_chip: int  # The N of v4-N and v5p-N counts cores, two a chip.
    topologies: tuple[str, ...]
    hbm_bytes: int
    flops: float  # Peak, in bfloat16.
    device_kinds: tuple[str, ...]


CHIPS = (
    Chip("v4", "v4", "tpu-ubuntu2204-base", 2, _CUBIC, 32 * 2**30, 275e12, ("TPU v4",)),
    Chip("v5e", "v5litepod", "v2-alpha-tpuv5-lite", 1, _FLAT, 16 * 10**9, 197e12, ("TPU v5 lite", "TPU v5e")),
    Chip("v5p", "v5p", "v2-alpha-tpuv5", 2, _CUBIC, 95 * 2**30, 459e12, ("TPU v5", "TPU v5p")),
    Chip("v6e", "v6e", "v2-alpha-tpuv6e", 1, _FLAT, 32 * 10**9, 918e12, ("TPU v6 lite", "TPU v6e")),
)


@dataclass(frozen=True)
class Pod:
    """One slice of chips."""

    chip: Chip
    topology: str

    @property
    def chips(self) -> int:
        return math.prod(int(side) for side in self.topology.split("x"))

    @property
    def name(self) -> str:
        return f"{self.chip.generation}-{self.chips * self.chip.counted_per_chip}"

    @property
    def accelerator_type(self) -> str:
        return f"{self.chip.gcloud_name}-{self.chips * self.chip.counted_per_chip}"

    @property
    def runtime_version(self) -> str:
        return self.chip.runtime_version


def pod(name: str) -> Pod:
    """The slice that `name` stands for, in jsedd's spelling or in gcloud's.

    >>> pod("v5e-64").accelerator_type, pod("v4-32").chips
    ('v5litepod-64', 16)
    """
    generation = name.lower().partition("-")[0]
    for chip in CHIPS:
        if generation in (chip.generation, chip.gcloud_name):
            sizes = [Pod(chip, topology) for topology in chip.topologies]
            for size in sizes:
                if name.lower() in (size.name, size.accelerator_type):
                    return size
            raise InputError(f"unknown TPU type {name!r}: choose from {', '.join(size.name for size in sizes)}")
    raise InputError(f"unknown TPU type {name!r}: {suggest(name, (f'{chip.generation}-N' for chip in CHIPS))}")


def peak_flops(device_kind: str) -> float | None:
    return next((chip.flops for chip in CHIPS if device_kind in chip.device_kinds), None)
