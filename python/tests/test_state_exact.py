"""A job that is stopped and resumed ends as its unbroken twin does."""

import random

import pytest
import torch
from torch import nn
from torch.utils import data

import cairn
from jobs import Examples, Job, Stream, bits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One run serves all jobs, since each resumes only what it has just saved."""
    with cairn.Run(tmp_path_factory.mktemp("store"), "jobs", keep_last=1) as run:
        yield run


@pytest.mark.parametrize("seed", range(300))
def test_a_generated_job_that_is_stopped_at_random_ends_with_the_bits_of_its_twin(run, seed):
    twin = Job(run, seed)
    assert twin.train(0)
    expected = twin.bits()
    pick = random.Random(seed)
    job, step = Job(run, seed), 0
    for stop_at in pick.choice([-1, 1, 2, 3]), pick.choice([-2, -3, 7, 8, 9]):
        assert not job.train(step, stop_at)
        job = Job(run, seed)
        step = job.state.resume()
    assert job.train(step)
    assert job.bits() == expected


def new_state(run, seed=0):
    torch.manual_seed(seed)
    return cairn.torch.State(run, notes={})


def test_a_map_style_dataset_does_not_load_what_a_resume_skips(run):
    class Watched(Examples):
        def __getitem__(self, index):
            loaded.append(index)
            return index

    loaded, state, loader = [], new_state(run), data.DataLoader(Watched(), 2, shuffle=True)
    for _ in state.batches(loader, epochs=1):
        if state.batch == 8:
            state.save(8)
    rest, loaded = loaded[16:], []
    assert sorted(rest) != rest
    # A script that sets no seed begins with another one each time.
    state = new_state(run, seed=1)
    state.resume()
    assert torch.cat(list(state.batches(loader, epochs=1))).tolist() == loaded == rest


def test_the_batches_depend_on_the_seed_and_the_epoch_and_not_on_the_workers(run):
    def batches(seed, **workers):
        loader = data.DataLoader(Examples(), 11, shuffle=True, **workers)
        return [bits(batch) for batch in new_state(run, seed).batches(loader, epochs=2)]

    first = batches(0)
    assert first == batches(0, num_workers=2) == batches(0, num_workers=1, multiprocessing_context="spawn")
    assert len({repr(batch) for batch in first + batches(1)}) == 8


@pytest.mark.parametrize("dataset", [Examples(), Stream()])
def test_a_loop_that_is_left_goes_on_with_the_next_batch(run, dataset):
    loader = data.DataLoader(dataset, 4)
    expected, state = bits(list(new_state(run).batches(loader, epochs=2))), new_state(run)
    singly = [next(state.batches(loader, epochs=None)) for _ in expected[1]]
    assert bits(singly) == expected


def test_what_is_drawn_after_a_save_or_after_a_resume_changes_nothing(run):
    def draws(state):
        found = []
        for batch in state.batches(range(6), epochs=1):
            found.append(torch.rand(1).item())
            if batch == 2:
                state.save(3)
                next(iter(data.DataLoader(Examples(), shuffle=True)))
        return found

    expected, state = draws(new_state(run)), new_state(run)
    state.resume()
    nn.Linear(3, 3)
    assert draws(state) == expected[3:]
    assert len(set(expected)) == 6


def test_the_slips_of_a_loop_are_named(run, caplog):
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    state, loader = cairn.torch.State(run, model=model, optimizer=optimizer), [1, 2]
    for _ in state.batches(loader, epochs=1):
        state.save(1)
        optimizer.step()
    assert "stepped after state.save" in caplog.text
    with pytest.raises(ValueError, match=r"range\(state.epoch"):
        state.batches(loader, epochs=1)
    with pytest.raises(RuntimeError, match="ended by a later call"):
        for _ in state.batches(loader, epochs=5):
            state.resume()
    with pytest.raises(RuntimeError, match="another loader"):
        for _ in state.batches(loader, epochs=5):
            state.batches([3], epochs=1)
    with pytest.raises(ValueError, match="only once"):
        list(state.batches(iter(loader), epochs=None))


def test_an_optimizer_or_a_scheduler_that_is_left_out_is_named_once(run, caplog):
    model = nn.Linear(1, 1)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer)
    objects = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    for count, warning in enumerate(["The Adam that trains the model", "The optimizer's scheduler", None], 1):
        state = cairn.torch.State(run, **dict(list(objects.items())[:count]))
        model(torch.ones(1)).backward()
        optimizer.step()
        caplog.clear()
        state.save(1), state.save(2)
        assert [message.split(" is not in")[0] for message in caplog.messages] == ([warning] if warning else [])
    for name, each in objects.items():
        with pytest.raises(TypeError, match=f"{name} is a state_dict"):
            cairn.torch.State(run, **{name: each.state_dict()})


def test_another_batch_size_goes_on_at_the_same_share_of_the_epoch(run, caplog):
    state = new_state(run)
    for _ in state.batches(data.DataLoader(range(24), 2), epochs=1):
        if state.batch == 6:
            state.save(6)
    state.resume()
    assert torch.cat(list(state.batches(data.DataLoader(range(24), 4), epochs=1))).tolist() == list(range(12, 24))
    assert "has 6 batches now, and had 12" in caplog.text


def test_a_sampler_that_cannot_repeat_its_order_is_reported(run, caplog):
    class Wayward(data.Sampler):
        own = random.Random(1)

        def __iter__(self):
            return iter(self.own.sample(range(20), 20))

    state, loader = new_state(run), data.DataLoader(range(20), 5, sampler=Wayward())
    next(state.batches(loader, epochs=1))
    state.save(1)
    state.resume()
    next(state.batches(loader, epochs=1))
    assert "not exact" in caplog.text
