from pathlib import Path

import nbclient
import nbformat
import pytest

BOOKS = {path.stem: nbformat.read(path, 4) for path in sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))}
# What replaces a notebook's parameters, and what must hold at its end.
RUNS = {
    "1_train_and_fill": ("STEPS = 20", "model.step == 20 and '░' in frames[0] and '░' not in frames[-1]"),
    "2_mathematics": (
        "",
        "(path[-1] == x).all() and abs(exact.total_variation(laws['2 steps'], table) - 1 / 4) < 1e-3"
        " and learned['squared error'][-1] < -5 < -0.01 < learned['score entropy'][-1]",
    ),
    "3_finetune": (
        "STEPS, BATCH_SIZE, HELD_OUT_CHARACTERS, PROMPT = 2, 1, 400, 'The {2} of {1}.'",
        "model.step == 2 and 0 < after.bits_per_byte < 1.5 * before.bits_per_byte < 8",
    ),
    "4_your_own": ("", "abs(bound.total - entropy) < 0.03 and error < 0.04"),
}


def test_notebooks_are_stored_without_outputs_and_share_their_setup():
    assert BOOKS.keys() == RUNS.keys()
    assert not [cell for book in BOOKS.values() for cell in book.cells if cell.get("outputs")]
    assert len({book.cells[2].source for book in BOOKS.values()}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    book, (small, holds) = nbformat.from_dict(BOOKS[name]), RUNS[name]
    (parameters,) = (cell for cell in book.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += f"\n{small}"
    book.cells.append(nbformat.v4.new_code_cell(f"print({holds})"))
    nbclient.execute(book, cwd=str(tmp_path), timeout=1200)
    nbformat.write(book, tmp_path / "executed.ipynb")
    assert book.cells[-1].outputs[0].text == "True\n"
