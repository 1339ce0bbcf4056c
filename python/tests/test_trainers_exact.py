"""A generated job of either trainer that is stopped at random ends as its unbroken twin does."""

import os
import random
import shutil
import signal

import pytest

from conftest import CHECKOUT
from trainer_jobs import Crash, Events, run

pytestmark = pytest.mark.usefixtures("signals_restored")

SEEDS = range(*map(int, os.environ.get("CAIRN_TEST_JOBS", "3").split(":")))


def of_hugging_face(pick):
    settings = {"lora": pick([False, False, True]), "noisy": True, "stream": pick([False, False, True])}
    settings |= {"gradient_accumulation_steps": pick([1, 2] if settings["stream"] else [1, 2, 4])}
    settings |= {"save_steps": pick([1, 2, 3]), "eval_strategy": pick(["no", "steps", "epoch"]), "eval_steps": 1}
    settings |= pick([{}, {}, {"dataloader_num_workers": 1, "dataloader_persistent_workers": pick([False, True])}])
    if settings["eval_strategy"] != "no":
        settings |= {"metric_for_best_model": "loss", "eval_on_start": pick([False, True]), "save_total_limit": 1}
        settings |= pick([{}, {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}}])
        best = {"load_best_model_at_end": True, "save_strategy": settings["eval_strategy"], "patience": pick([None, 3])}
        settings |= pick([{}, best, best, {"save_strategy": "best"}])
    return settings


def of_lightning(pick):
    manual, stream = pick([False, False, False, True]), pick([False, False, True])
    every = pick([{"every_n_train_steps": 1}, {"every_n_train_steps": 2}, {"every_n_train_steps": 3}])
    settings = {
        "model": {"schedule": "step" if manual else pick(["step", "epoch", "plateau"]), "manual": manual},
        "saves": pick([every, every, {"every_n_epochs": 1}, {"monitor": "val_loss", "save_last": True}]),
        "loader": {
            "stream": stream,
            "several": not stream and pick([False, True]),
            "stateful": pick([False, False, True]),
        },
        "accumulate_grad_batches": 1 if manual else pick([1, 2, 4]),
        "patience": pick([None, None, 2]),
    }
    settings["loader"] |= pick([{}, {}, {"num_workers": 1, "persistent_workers": pick([False, True])}])
    settings |= pick([{}, {"val_check_interval": 3}, {"val_check_interval": 2}, {"limit_train_batches": 5}])
    return settings | pick([{}, {"max_epochs": -1, "max_steps": 7}])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("framework", "generate"), [("transformers", of_hugging_face), ("lightning", of_lightning)])
def test_a_generated_job_that_is_stopped_at_random_ends_with_the_bits_of_its_twin(tmp_path, framework, generate, seed):
    def job(store, events):
        shutil.rmtree(tmp_path / "local", ignore_errors=True)
        return run(framework, tmp_path / store, tmp_path / "local", events, **generate(random.Random(seed).choice))

    print(generate(random.Random(seed).choice))
    expected, pick = job("twin", twin := Events()), random.Random(seed)
    for step in sorted(pick.sample(twin.steps[:-1], min(3, len(twin.steps) - 1))):
        events = pick.choice(
            [Events(crash_at=step), Events(signal_at=step), Events(signal_at=step, number=signal.SIGUSR1)]
        )
        print(vars(events))
        with pytest.raises((Crash, SystemExit)) as end:
            job("store", events)
        assert end.type is Crash or end.value.code == 75
    assert job("store", last := Events()) == expected
    assert last.steps == twin.steps[-len(last.steps) :]
    assert last.steps[0] == step + 1 if end.type is SystemExit else last.steps[0] <= step
    assert job("store", again := Events()) == expected
    assert again.steps == []


@pytest.mark.parametrize("framework", ["transformers", "lightning"])
def test_what_release_0_3_0_stored_resumes(tmp_path, framework):
    shutil.copytree(CHECKOUT / "tests/release/fixtures/0.3.0" / framework, tmp_path / "store")
    run(framework, tmp_path / "store", tmp_path / "local", events := Events(), {"must_resume": True})
    assert events.steps == list(range(6, 15 if framework == "transformers" else 19))
