"""In place of `python -m jsedd`: notes its start, then does as WORKDIR/plan.json says for this host and start.

An entry is an exit code, or "wait": run until WORKDIR/finish appears, or exit with 75 on SIGTERM.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))
    workdir, host = Path(sys.argv[sys.argv.index("--workdir") + 1]), os.environ["HOSTNAME"]
    with (workdir / f"{host}.jsonl").open("a+") as starts:
        starts.seek(0)
        count = len(starts.readlines())
        files = {path.name: path.read_text() for path in Path().glob("*.txt")}
        print(f"start {count}")
        print(json.dumps({"arguments": sys.argv[1:], "files": files}), file=starts)
    plan = json.loads((workdir / "plan.json").read_text())
    action = plan[min(count, len(plan) - 1)][int(host[-1])]
    while action == "wait" and not (workdir / "finish").exists():
        time.sleep(0.05)
    print(f"end {count}")
    sys.exit(0 if action == "wait" else action)
