import subprocess
import tarfile

import pytest

from jsedd.errors import InputError
from launch import snapshot


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    subprocess.run(["git", "init", "--quiet", root], check=True)
    for name in ("edited", "removed"):
        (root / name).write_text("old")
    subprocess.run(["git", "add", "."], cwd=root, check=True)
    return root


def test_the_archive_is_the_working_tree_without_what_git_ignores(tree, tmp_path):
    (tmp_path / "outside").write_text("linked")
    (tree / "link").symlink_to(tmp_path / "outside")
    (tree / "removed").unlink()
    for name, text in {"edited": "new", "né w": "untracked", ".gitignore": "ignored", "ignored": "no"}.items():
        (tree / name).write_text(text)
    snapshot.write(tmp_path / "source.tar.gz", tree)
    with tarfile.open(tmp_path / "source.tar.gz") as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar}
    assert files == {".gitignore": b"ignored", "edited": b"new", "link": b"linked", "né w": b"untracked"}


def test_a_forgotten_corpus_is_named(tree):
    with (tree / "corpus.txt").open("w") as corpus:
        corpus.truncate(snapshot.MAX_BYTES)
    with pytest.raises(InputError, match=r"move corpus\.txt"):
        snapshot.source_files(tree)


def test_a_folder_that_is_no_clone_is_refused(tmp_path):
    with pytest.raises(InputError, match="launch from a clone"):
        snapshot.source_files(tmp_path)
