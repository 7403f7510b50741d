import errno

import pytest

from rankwise.errors import StorageError
from trainer.config import RunConfig
from trainer.learning.checkpoints import State, latest_checkpoint, save_checkpoint
from trainer.records.progress import Progress


def save(root, write=lambda folder: (folder / "weights").write_text("w"), **progress):
    return save_checkpoint(root, State(config=RunConfig(), progress=Progress(**progress), last_event=0), write)


def test_only_the_newest_are_kept(tmp_path):
    save(tmp_path, warm_start_steps=30)
    for step in (0, 5, 10):
        save(tmp_path, evaluated=0, step=step)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-000005", "step-000010"]
    assert latest_checkpoint(tmp_path).state.progress.step == 10


def test_every_nth_step_can_be_kept_for_good(tmp_path):
    config = RunConfig(checkpoints={"keep": 1, "keep_every": 4})
    for step in range(11):
        state = State(config=config, progress=Progress(step=step, evaluated=0), last_event=0)
        save_checkpoint(tmp_path, state, lambda folder: None)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-000004", "step-000008", "step-000010"]


def test_a_full_disk_leaves_the_last_checkpoint_and_no_half_of_the_next(tmp_path):
    def fill_disk(folder):
        (folder / "weights").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    good = save(tmp_path, evaluated=0, step=1)
    with pytest.raises(StorageError, match="Is the disk full"):
        save(tmp_path, fill_disk, evaluated=0, step=2)
    assert list(tmp_path.iterdir()) == [good]


def test_what_a_killed_writer_left_is_not_a_checkpoint(tmp_path):
    def die(folder):
        (folder / "weights").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save(tmp_path, die, evaluated=0, step=1)
    assert latest_checkpoint(tmp_path) is None
    assert save(tmp_path, evaluated=0, step=1) == latest_checkpoint(tmp_path).folder


def test_saving_a_step_again_after_its_evaluation_never_puts_its_weights_at_risk(tmp_path):
    folder = save(tmp_path, evaluated=0, step=5)
    assert save(tmp_path, pytest.fail, evaluated=5, step=5) == folder
    assert latest_checkpoint(tmp_path).state.progress.evaluated == 5
    assert (list(tmp_path.iterdir()), (folder / "weights").read_text()) == ([folder], "w")


def test_a_damaged_checkpoint_is_named(tmp_path):
    (save(tmp_path, evaluated=0) / "state.json").write_text("{")
    with pytest.raises(StorageError, match="step-000000 is damaged"):
        latest_checkpoint(tmp_path)
