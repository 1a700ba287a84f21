import zipfile

import numpy as np
import pytest
from etils import epath

from jsedd.formats.pickles import read_torch


def text(word):
    return f"V{word}\n"


def tensor(offset, shape, strides):
    """The opcodes of {"w": a view of storage 0}, as torch.save writes them."""
    storage = f"({text('storage')}ctorch\nFloatStorage\n{text('0')}{text('cpu')}I6\ntQ"
    shape, strides = ("(" + "".join(f"I{n}\n" for n in sizes) + "t" for sizes in (shape, strides))
    return f"}}{text('w')}ctorch._utils\n_rebuild_tensor_v2\n({storage}I{offset}\n{shape}{strides}I00\n}}tRs."


@pytest.fixture
def read(tmp_path):
    def read(opcodes):
        with zipfile.ZipFile(tmp_path / "model.bin", "w") as archive:
            archive.writestr("model/data.pkl", opcodes)
            archive.writestr("model/data/0", np.arange(6, dtype=np.float32).tobytes())
        return read_torch(epath.Path(tmp_path / "model.bin"), dict)

    return read


def test_offsets_and_strides_are_honoured(read):
    assert read(tensor(1, (2, 2), (1, 3)))["w"].tolist() == [[1, 4], [2, 5]]


@pytest.mark.parametrize("view", [(0, (7,), (1,)), (5, (2,), (1,)), (0, (2,), (-1,)), (-1, (1,), (1,))])
def test_a_view_outside_its_storage_is_refused(read, refused, view):
    with refused("model.bin", "damaged"):
        read(tensor(*view))


@pytest.mark.parametrize("name", ["os mkdir", "builtins open", "torch load", "collections OrderedDict.fromkeys"])
def test_any_other_name_is_refused_and_nothing_runs(read, refused, tmp_path, name):
    module, function = name.split()
    with refused(f"{module}.{function}", "refused"):
        read(f"c{module}\n{function}\n({text(tmp_path / 'made')}tR.")
    assert not (tmp_path / "made").exists()
