"""`cairn.transformers.train`, in this process."""

import json
import shutil
import subprocess
import zipfile
from datetime import timedelta
from pathlib import Path

import peft
import pytest
import torch
import transformers

import cairn
from conftest import CHECKOUT, steps
from trainer_jobs import Crash, Events, digest, hugging_face, llama

pytestmark = pytest.mark.usefixtures("signals_restored")

# The loss falls, so the "best" is an early one.
BEST = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 2, "greater_is_better": True}


@pytest.fixture
def job(tmp_path):
    def one(events=None, options=None, store=tmp_path / "store", **settings):
        trainer = hugging_face(tmp_path / "local", events or Events(), **settings)
        trainer.output = cairn.transformers.train(trainer, store, "job", **options or {})
        return trainer

    return one


def plain(local, events=None, resume=None, **settings):
    trainer = hugging_face(local, events or Events(), **settings)
    trainer.train(resume and str(resume))
    return trainer


def get(store, checkpoint, target):
    subprocess.run([CHECKOUT / "bin/cairn", "get", store, str(checkpoint), target], check=True)
    return target


@pytest.mark.parametrize("lora", [False, True])
def test_a_checkpoint_is_the_trainers_own_and_works_without_cairn(job, tmp_path, lora):
    trainer, expected = job(lora=lora), digest(plain(tmp_path / "plain", lora=lora).model)
    assert (digest(trainer.model), trainer.output.global_step) == (expected, 14)
    assert not list((tmp_path / "local").glob("checkpoint-*"))
    stored = cairn.list_checkpoints(tmp_path / "store")
    assert steps(stored) == [2, 4, 6, 8, 10, 12, 14]
    assert stored[1].metrics["loss"] == trainer.state.log_history[3]["loss"]
    own, theirs = get(tmp_path / "store", 4, tmp_path / "4"), tmp_path / "plain/checkpoint-4"
    assert {each.name for each in own.iterdir()} == {each.name for each in theirs.iterdir()} | {"cairn_state_0.pt"}
    weights = "adapter_model.safetensors" if lora else "model.safetensors"
    assert (own / weights).read_bytes() == (theirs / weights).read_bytes()
    assert zipfile.ZipFile(own / "optimizer.pt").testzip() is None
    assert digest(plain(tmp_path / "again", resume=own, lora=lora).model) == expected
    last = get(tmp_path / "store", "latest", tmp_path / "last")
    loaded = (
        peft.PeftModel.from_pretrained(llama(), last)
        if lora
        else transformers.AutoModelForCausalLM.from_pretrained(last)
    )
    assert digest(loaded) == expected


def test_a_slim_best_is_loaded_at_the_end_and_each_evaluation_is_on_the_curve(job, tmp_path):
    settings = BEST | {"eval_steps": 1, "save_steps": 2}
    trainer, store = job(options={"slim": True, "keep_last": 1}, **settings), cairn.Store(tmp_path / "store")
    best = next(each for each in store.checkpoints() if each.step == trainer.state.best_global_step)
    assert best.partial and "optimizer.pt" not in best.files
    assert best.labels.keys() >= {"batch_size", "learning_rate", "torch_version", "transformers_version"}
    store.export(best, tmp_path / "best")
    assert digest(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "best")) == digest(trainer.model)
    assert [step for step, metrics in store.measurements("job") if "eval_loss" in metrics] == list(range(1, 15))


def test_the_best_model_is_loaded_at_the_end_on_a_new_node(job, tmp_path):
    expected = plain(tmp_path / "plain", **BEST)
    best = expected.state.best_global_step
    assert best < 8
    with pytest.raises(Crash):
        job(Events(crash_at=13), save_total_limit=2, **BEST)
    for _ in "to the end", "after the end":
        shutil.rmtree(tmp_path / "local")
        trainer = job(options={"keep_last": 1}, **BEST)
        assert digest(trainer.model) == digest(expected.model)
        assert digest(llama().from_pretrained(trainer.state.best_model_checkpoint)) == digest(expected.model)
        assert steps(cairn.list_checkpoints(tmp_path / "store")) == [best, 14]


@pytest.mark.parametrize(
    ("limit", "options", "kept"), [(3, {}, [10, 12, 14]), (1, {}, [12, 14]), (3, {"keep_every": 8}, [8, 14])]
)
def test_the_trainers_limit_applies_unless_the_run_has_its_own(job, tmp_path, limit, options, kept):
    job(options=options, save_total_limit=limit)
    assert steps(cairn.list_checkpoints(tmp_path / "store")) == kept


def test_a_finished_run_goes_on_only_with_a_higher_limit(job):
    job(max_steps=5)
    assert job(again := Events(), max_steps=5).output.global_step == 5
    job(longer := Events(), max_steps=8)
    assert (again.steps, longer.steps) == ([], [6, 7, 8])


def test_a_job_goes_on_from_its_checkpoints_of_before_and_keeps_their_best(job, tmp_path):
    expected = digest(plain(tmp_path / "plain", **BEST).model)
    with pytest.raises(Crash):
        plain(tmp_path / "local", Events(crash_at=11), **BEST)
    (tmp_path / "local/checkpoint-10/trainer_state.json").unlink()
    with pytest.raises(ValueError, match=r"checkpoint-8. Pass resume_from_checkpoint=True"):
        job(**BEST)
    with pytest.raises(Crash):
        job(first := Events(crash_at=9), {"resume_from_checkpoint": True}, **BEST)
    shutil.rmtree(tmp_path / "local")
    assert digest(job(second := Events(), {"resume_from_checkpoint": True}, **BEST).model) == expected
    assert (first.steps[0], second.steps[0]) == (9, 9)


def test_a_branch_finds_the_best_in_the_run_that_it_came_from(job, tmp_path):
    with pytest.raises(SystemExit):
        job(Events(signal_at=9), **BEST)
    subprocess.run([CHECKOUT / "bin/cairn", "rollback", tmp_path / "store", "latest", "--run", "branch"], check=True)
    trainer = hugging_face(tmp_path / "local", Events(), **BEST)
    cairn.transformers.train(trainer, tmp_path / "store", "branch")
    assert digest(trainer.model) == digest(plain(tmp_path / "plain", **BEST).model)
    assert Path(trainer.state.best_model_checkpoint).stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_another_metric_begins_its_own_ranking_and_spares_the_earlier_best(job, tmp_path):
    with pytest.raises(SystemExit):
        job(Events(signal_at=9), save_total_limit=1, **BEST)
    (best,) = steps(cairn.list_checkpoints(tmp_path / "store"))[:-2]
    trainer = job(save_total_limit=1, **BEST | {"metric_for_best_model": "steps_per_second"})
    assert trainer.state.best_global_step > 9
    assert steps(each for each in cairn.list_checkpoints(tmp_path / "store") if each.pinned) == [best]


def test_other_settings_are_named_and_a_finished_run_refuses_them(job, caplog):
    with pytest.raises(SystemExit):
        job(Events(signal_at=14))
    with pytest.raises(cairn.IncompatibleCheckpointError, match=r"learning_rate was 0\.01 and is 0\.5"):
        job(learning_rate=0.5)
    job(learning_rate=0.5, max_steps=15)
    assert "goes on with its stored optimizer and schedule, though learning_rate was 0.01" in caplog.text


class CuttingEpochs(transformers.Trainer):
    class Cut(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 3

    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        self.add_callback(self.Cut)


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": CuttingEpochs, "max_steps": -1, "num_train_epochs": 3},
        {"stream": True, "gradient_accumulation_steps": 4, "save_strategy": "epoch", "max_steps": 6},
    ],
)
def test_epochs_that_end_between_the_trainers_counts_go_on_exactly(job, tmp_path, settings):
    expected = digest(plain(tmp_path / "plain", **settings).model)
    with pytest.raises(Crash):
        job(Events(crash_at=5), **settings)
    assert digest(job(**settings).model) == expected
    assert digest(job(**settings).model) == expected


def test_a_model_whose_weights_are_renamed_when_saved_keeps_them(job, tmp_path):
    def mixtral():
        transformers.set_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_local_experts": 2}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
        return transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=32, **sizes, **heads))

    expected = digest(plain(tmp_path / "plain", model=mixtral()).model)
    with pytest.raises(Crash):
        job(Events(crash_at=9), {"resume_from_checkpoint": tmp_path / "plain/checkpoint-4"}, model=mixtral())
    assert digest(job(model=mixtral()).model) == expected
    assert digest(mixtral().from_pretrained(get(tmp_path / "store", 14, tmp_path / "14"))) == expected


def test_a_model_that_has_changed_is_refused(job):
    job(max_steps=2)
    model = llama()
    model.extra = torch.nn.Linear(1, 1)
    with pytest.raises(cairn.IncompatibleCheckpointError, match=r"extra\.weight"):
        job(model=model)


class WithCallback(transformers.Trainer):
    class Notes(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            directory = f"{args.output_dir}/checkpoint-{state.global_step}"
            shutil.copy(f"{directory}/model.safetensors", f"{directory}/extra")

    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        self.add_callback(self.Notes)


class WithOtherSignature(transformers.Trainer):
    def _save_checkpoint(self, model, trial, metrics=None):
        super()._save_checkpoint(model, trial)
        WithCallback.Notes().on_save(self.args, self.state, None)


@pytest.mark.parametrize("kind", [WithCallback, WithOtherSignature])
def test_a_trainer_that_needs_its_files_writes_them(job, tmp_path, caplog, kind):
    with pytest.raises(SystemExit):
        job(Events(signal_at=5), kind=kind, save_total_limit=1)
    assert caplog.text.count("so the trainer writes each checkpoint") == 1
    assert [each.name for each in (tmp_path / "local").glob("checkpoint-*")] == ["checkpoint-5"]
    assert all(
        each.files["extra"] == each.files["model.safetensors"] for each in cairn.list_checkpoints(tmp_path / "store")
    )
    assert digest(job(kind=kind).model) == digest(plain(tmp_path / "plain").model)


def test_training_goes_on_through_an_outage_and_from_the_mirror(job, tmp_path, minio):
    def during_an_outage(step):
        if step in (3, 11):
            minio.stop() if step == 3 else minio.start()
        if step == 13:
            raise Crash

    options = {"tolerate_outages": timedelta(minutes=5), "mirror": tmp_path / "mirror"}
    with pytest.raises(Crash):
        job(during_an_outage, options, minio.store(), **BEST)
    trainer = job(rest := Events(), options, minio.store(), **BEST)
    assert rest.steps == [13, 14]
    assert digest(trainer.model) == digest(plain(tmp_path / "plain", **BEST).model)


def test_weights_that_are_not_finite_stop_the_job_and_are_passed_over(job):
    model = llama()

    def poison(step):
        if step == 6:
            model.model.norm.weight.data[0] = torch.inf

    with pytest.raises(cairn.DivergedError, match="step 6"):
        job(poison, model=model)
    job(rest := Events())
    assert rest.steps[0] == 5


def test_what_cannot_work_is_refused_before_the_first_step(job, tmp_path):
    with pytest.raises(ValueError, match="save_only_model"):
        job(Events(crash_at=1), save_only_model=True)
    with pytest.raises(TypeError, match="keep_lats"):
        job(Events(crash_at=1), {"keep_lats": 2})
    with pytest.raises(cairn.CheckpointNotFoundError, match="nowhere"):
        job(Events(crash_at=1), {"resume_from_checkpoint": "nowhere"})
    with cairn.Run(tmp_path / "store", "job") as run, run.save(1) as path:
        (path / "other.json").write_text(json.dumps(1))
    with pytest.raises(cairn.IncompatibleCheckpointError, match="no checkpoint of a Trainer"):
        job(Events(crash_at=1))
