"""The benchmark's rows: the work, the sides that do it, and how many times faster jsedd aims to be than each."""

from dataclasses import dataclass, field, replace

from benchmarks.work import Work


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    work: Work
    targets: dict[str, float | None] = field(default_factory=dict)  # By side. None runs a side without a target.


def rows(accelerated: bool, text8: str, prose: str, model: str) -> list[Row]:
    """Sizes are the paper's on an accelerator, and cut down on a CPU."""
    base = Work("sample", dtype="bfloat16" if accelerated else "float32", repeats=5 if accelerated else 2)

    def sampling(group: str, batch: int, lengths: tuple[int, int]) -> list[Row]:
        long, short = (1024, 1024) if accelerated else lengths
        kinds = {
            "score output": (long, 1, "score", 1.5, 1.6),
            "denoiser": (short, 1, "denoiser", 2.5, 3),
            "denoiser, 4 steps a token": (short, 4, "denoiser", 7, 8),
        }
        return [
            Row(
                group,
                f"sampling, {name}",
                replace(base, batch=batch, length=length, steps=each * length, output=output),
                {"twin": twin, "peer": peer} if batch == 1 else {"twin": None, "peer": None},
            )
            for name, (length, each, output, twin, peer) in kinds.items()
        ]

    train = replace(base, kind="train", batch=32 if accelerated else 4, length=1024 if accelerated else 512, repeats=3)
    small = replace(train, batch=train.batch // 4, length=train.length // 2, repeats=2)
    changes: list[dict] = [{}, {"length": 4 * small.length}, {"batch": 4 * small.batch}, {"vocab_size": 5000}]
    left_to_right = replace(base, output="autoregressive", length=1024 if accelerated else 64, steps=1)
    bound = replace(base, kind="bound", batch=16, steps=16, model=model, data=prose)
    bounds = (bound, replace(bound, batch=8, length=256, repeats=base.repeats - 1))
    learn = Work("learn", batch=32, steps=3000, data=text8)
    table = [
        Row("train", "a training step", train, {"twin": 1.1, "peer": 1.3}),
        *sampling("sample", 1, (64, 64)),
        Row("long", "sampling, denoiser, 8 steps", replace(base, length=1024, steps=8, output="denoiser")),
        *sampling("sample8", 8, (16, 16)),
        Row("autoregressive", "sampling, autoregressive twin", left_to_right),
        Row("autoregressive", "largest batch, autoregressive twin", replace(left_to_right, kind="fit", length=1024)),
        Row("autoregressive", "largest batch, denoiser", replace(base, kind="fit", length=1024, output="denoiser")),
        *(
            Row("growth", f"a training step, {work.vocab_size:,} tokens", work)
            for work in (replace(small, **c) for c in changes)
        ),
        Row("pipeline", "the input pipeline", Work("pipeline", batch=512, length=1024, steps=40)),
        *(Row("bound", "a bound to ±0.01 nats", work, {"twin": 5}) for work in bounds),
        Row("learn", "learning to a bound", learn, {"paper": 5}),
        Row("ablate", "the parts of the fast recipe", replace(learn, kind="ablate", steps=100)),
    ]
    return [row for row in table if row.work.data or row.work.kind not in ("bound", "learn", "ablate")]


def matmul(accelerated: bool) -> Work:
    """An MLP's first product, whose rate is taken as the device's limit."""
    sizes = {"length": 16384, "width": 2048, "dtype": "bfloat16"} if accelerated else {"length": 1024}
    return Work("matmul", repeats=60, **sizes)  # type: ignore[arg-type]
