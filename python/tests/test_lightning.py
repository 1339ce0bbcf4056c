"""`cairn.lightning.fit`, in this process."""

import pickle
import shutil
import zipfile
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import BaseFinetuning, EMAWeightAveraging, ModelCheckpoint

import cairn
import trainer_jobs
from conftest import steps
from trainer_jobs import Crash, Events, digest

pytestmark = pytest.mark.usefixtures("signals_restored")

BEST = {"saves": {"monitor": "val_loss", "mode": "max", "save_last": True}, "max_epochs": 5}


@pytest.fixture
def job(tmp_path):
    def one(events=None, options=None, store="store", **settings):
        trainer, *rest = trainer_jobs.lightning(tmp_path / "local", events or Events(), **settings)
        assert cairn.lightning.fit(trainer, *rest, store=tmp_path / store, name="job", **options or {}) is None
        return trainer

    return one


@pytest.mark.parametrize("package", [lightning.pytorch, pytorch_lightning])
def test_a_checkpoint_is_lightnings_own_and_works_without_cairn(job, tmp_path, package):
    trained = job(package=package, saves={"every_n_train_steps": 3, "save_top_k": -1}).lightning_module
    assert steps(cairn.list_checkpoints(tmp_path / "store")) == [3, 6, 9, 12, 15, 18]
    with cairn.restore(tmp_path / "store") as found:
        assert zipfile.ZipFile(found.path / "model.ckpt").testzip() is None
        assert digest(type(trained).load_from_checkpoint(found.path / "model.ckpt")) == digest(trained)
    for step, limit in (9, {}), (12, {}), (12, {"max_steps": 18}):
        trainer, *rest = trainer_jobs.lightning(tmp_path / "plain", events := Events(), package=package, **limit)
        with cairn.restore(tmp_path / "store", step) as found:
            trainer.fit(*rest, ckpt_path=found.path / "model.ckpt")
        assert (events.steps, trainer.current_epoch) == (list(range(step + 1, 19)), 3)


def test_each_validation_is_on_the_curve_and_checkpoints_say_what_made_them(job, tmp_path):
    job(saves={"every_n_epochs": 2}, max_epochs=3)
    store = cairn.Store(tmp_path / "store")
    assert steps(store.checkpoints()) == [12, 18]
    assert [step for step, metrics in store.measurements("job") if "val_loss" in metrics] == [6, 12, 18]
    assert store.checkpoints()[0].labels.keys() >= {"batch_size", "learning_rate", "lightning_version"}


def test_the_best_and_the_last_file_are_there_at_the_end_on_a_new_node(job, tmp_path):
    twin = job(store="twin", **BEST).checkpoint_callback
    scores = {each.step: each.metrics["val_loss"] for each in cairn.list_checkpoints(tmp_path / "twin")}
    best = max(scores, key=scores.get)
    assert list(scores) == [best, 24, 30]
    assert twin.best_model_score == scores[best]
    expected = torch.load(twin.best_model_path)["state_dict"]
    with pytest.raises(Crash):
        job(Events(crash_at=27), **BEST)
    for logs in "to the end", "after the end":
        shutil.rmtree(tmp_path / "local")
        trainer = job(logger=lightning.pytorch.loggers.CSVLogger(tmp_path / "local", logs), **BEST)
        assert trainer.callback_metrics["val_loss"] == scores[30]
        assert torch.load(trainer.checkpoint_callback.last_model_path)["global_step"] == 30
        trainer.validate(dataloaders=torch.utils.data.DataLoader(trainer_jobs.Examples(4), 2), ckpt_path="best")
        torch.testing.assert_close(trainer.lightning_module.state_dict(), expected, rtol=0, atol=0)


def test_a_metric_is_stored_only_with_the_weights_that_it_measured(job, tmp_path):
    job(saves={"every_n_train_steps": 4, "save_top_k": -1})
    stored = cairn.list_checkpoints(tmp_path / "store")
    assert {each.step: "val_loss" in each.metrics for each in stored} == {
        4: False,
        8: False,
        12: True,
        16: False,
        18: True,
    }


def test_a_job_goes_on_from_its_checkpoint_of_before(job, tmp_path):
    trainer, *rest = trainer_jobs.lightning(tmp_path / "plain", Events(crash_at=9))
    with pytest.raises(Crash):
        trainer.fit(*rest)
    options = {"ckpt_path": trainer.checkpoint_callback.best_model_path}
    with pytest.raises(Crash):
        job(first := Events(crash_at=10), options)
    shutil.rmtree(tmp_path / "plain")
    job(second := Events(), options)
    assert first.steps + second.steps == [9, 10, *range(10, 19)]


def test_the_best_file_of_before_is_kept(job, tmp_path):
    trainer, *rest = trainer_jobs.lightning(tmp_path / "plain", Events(crash_at=15), **BEST)
    with pytest.raises(Crash):
        trainer.fit(*rest)
    expected = Path(trainer.checkpoint_callback.best_model_path).read_bytes()
    options = {"ckpt_path": trainer.checkpoint_callback.last_model_path}
    with pytest.raises(Crash):
        job(Events(crash_at=17), options, **BEST)
    shutil.rmtree(tmp_path / "plain")
    assert Path(job(None, options, **BEST).checkpoint_callback.best_model_path).read_bytes() == expected


def test_callbacks_whose_files_have_one_name_each_get_their_best(job, tmp_path):
    def callback(mode, **more):
        return ModelCheckpoint(tmp_path / mode, "best", "val_loss", mode=mode, **more)

    low, high = callback("min", save_top_k=2, save_last="link"), callback("max")
    job(more=[low, high], saves={"save_top_k": -1}, max_epochs=5)
    scores = {each.step: each.metrics["val_loss"] for each in cairn.list_checkpoints(tmp_path / "store")}
    found = [
        torch.load(path)["global_step"] for path in (low.best_model_path, high.best_model_path, low.last_model_path)
    ]
    assert found == [min(scores, key=scores.get), max(scores, key=scores.get), 30]
    assert sorted(low.best_k_models.values()) == sorted(scores.values())[:2]


class Unfreezing(BaseFinetuning):
    def freeze_before_training(self, model):
        self.freeze(model.layers[:2], train_bn=False)

    def finetune_function(self, model, epoch, optimizer):
        if epoch == 1:
            self.make_trainable(model.layers[:2])


class Peeking(lightning.pytorch.Callback):
    def on_train_batch_end(self, trainer, *_):
        assert len(list(trainer.train_dataloader)) == 6

    def on_train_end(self, trainer, model):
        assert Path(trainer.checkpoint_callback.best_model_path).is_file()


@pytest.mark.parametrize("kind", [Unfreezing, Peeking, EMAWeightAveraging])
def test_what_a_callback_does_to_a_job_it_does_to_a_resumed_one(job, kind):
    expected = digest(job(twin := Events(), store="twin", more=[kind()]).lightning_module)
    assert len(twin.steps) == 18
    with pytest.raises(Crash):
        job(Events(crash_at=9), more=[kind()])
    with pytest.raises(SystemExit, match="75"):
        job(Events(signal_at=18), more=[kind()])
    assert digest(job(more=[kind()]).lightning_module) == expected


def test_a_limit_on_time_leaves_the_rest_of_the_epoch_to_the_next_start(job):
    class Limit(lightning.pytorch.Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 9

    assert job(more=[Limit()]).global_step == 9
    assert digest(job().lightning_module) == digest(job(store="twin").lightning_module)


def test_a_save_of_the_scripts_own_is_written_and_the_trainer_can_be_pickled(job, tmp_path):
    class Own(lightning.pytorch.Callback):
        def on_train_epoch_end(self, trainer, model):
            trainer.save_checkpoint(tmp_path / "own.ckpt")
            assert len(pickle.loads(pickle.dumps(trainer.fit_loop._combined_loader.flattened))[0]) == 6

    job(more=[Own()])
    assert torch.load(tmp_path / "own.ckpt")["global_step"] == 18


def test_a_callback_that_needs_its_files_writes_them(job, caplog):
    class Uploads(lightning.pytorch.callbacks.ModelCheckpoint):
        def _save_checkpoint(self, trainer, path):
            super()._save_checkpoint(trainer, path)
            uploaded.append(torch.load(path)["global_step"])

    uploaded = []
    job(more=[Uploads()])
    assert uploaded == [6, 12, 18]
    assert caplog.text.count("so the trainer writes its own files too") == 1


def test_what_cannot_work_is_refused_before_the_first_step(job, tmp_path):
    with pytest.raises(ValueError, match="started by spawn"):
        job(Events(crash_at=1), strategy="ddp_spawn", devices=2)
    with pytest.raises(ValueError, match="LearningRateFinder"):
        job(Events(crash_at=1), more=[lightning.pytorch.callbacks.LearningRateFinder()])
    with pytest.raises(TypeError, match="keep_lats"):
        job(Events(crash_at=1), {"keep_lats": 2})
    job(fast_dev_run=True)
    assert not (tmp_path / "store").exists()
