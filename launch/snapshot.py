"""The working tree, frozen into one archive."""

import os
import subprocess
import tarfile
from pathlib import Path

from jsedd.errors import InputError

CHECKOUT = Path(__file__).resolve().parent.parent
MAX_BYTES = 256 * 2**20


def source_files(root: Path = CHECKOUT) -> list[str]:
    """Every file that git tracks or would offer to, whether committed or not."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise InputError(f"git cannot list the files of {root}: install git and launch from a clone") from None
    sizes = {name: (root / name).stat().st_size for name in os.fsdecode(listing).split("\0") if (root / name).is_file()}
    if sum(sizes.values()) > MAX_BYTES:
        raise InputError(
            f"the working tree is over {MAX_BYTES // 2**20} MiB and would be copied to every worker: "
            f"move {max(sizes, key=sizes.__getitem__)} and its like to a bucket, or list them in .gitignore"
        )
    return sorted(sizes)


def write(archive: Path, root: Path = CHECKOUT) -> None:
    names = source_files(root)
    with tarfile.open(archive, "w:gz", dereference=True) as tar:
        for name in names:
            tar.add(root / name, arcname=name)
