"""`State` on several ranks, each in a process of its own."""

import functools
import re
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import cairn
from conftest import CHECKOUT, eventually
from forks import Ranks


def job(store, strategy, kill_at=0):
    with tempfile.NamedTemporaryFile("r") as log:
        statuses = Ranks(2, Path(__file__).with_name("ranks_job.py"), store, strategy, kill_at, log=log.name).wait()
        said = log.read()
    assert (statuses == [0, 0]) == (kill_at == 0), said
    return sorted(re.findall(r"^([01]) ([0-9a-f]{64}) (\d+)$", said, re.MULTILINE))


@functools.cache
def unbroken(strategy):
    with tempfile.TemporaryDirectory() as store:
        return [digest for _, digest, _ in job(store, strategy)]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_ranks_end_with_the_same_bits_when_either_is_killed(store, strategy):
    job(store, strategy, kill_at=8)
    job(store, strategy, kill_at=13)
    ends = job(store, strategy)
    assert [digest for _, digest, _ in ends] == unbroken(strategy)
    assert [first for _, _, first in ends] in (["11", "11"], ["13", "13"])


@pytest.fixture
def on_ranks(tmp_path):
    def run(count, store, code):
        heading = f"""
import cairn, os, pytest, time, torch, torch.distributed as dist
from datetime import timedelta
from pathlib import Path
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.placement_types import _StridedShard
from cairn.torch import State
dist.init_process_group("gloo")
store, rank, here = {str(store)!r}, dist.get_rank(), Path({str(tmp_path)!r})
torch.manual_seed(0)
"""
        (tmp_path / "job.py").write_text(heading + textwrap.dedent(code) + "dist.barrier()\nos._exit(0)\n")
        return Ranks(count, tmp_path / "job.py")

    return run


LAYERS = "model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(3)), nn.Linear(2048, 1))"


def test_slices_of_two_ranks_load_on_one_and_on_three_and_each_fetches_its_own(store, tmp_path, on_ranks):
    two = f"""
        {LAYERS}
        model[0].requires_grad_(False)
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.rand(2, 2048)).sum().backward()
        optimizer.step()
        with cairn.Run(store, "job") as run:
            State(run, model=model, optimizer=optimizer).save(1)
        moments = [state["exp_avg"].full_tensor() for state in optimizer.state.values()]
        whole = [[each.full_tensor().detach() for each in model.parameters()], moments]
        if rank == 0:
            torch.save(whole, here / "whole.pt")
        """
    assert on_ranks(2, store, two).wait() == [0] * 2
    three = f"""
        from conftest import java_of
        torch.manual_seed(1)
        {LAYERS}
        fully_shard(model, mesh=init_device_mesh("cpu", (3,)))
        optimizer = torch.optim.Adam(model.parameters())
        with cairn.Run(store, "job") as run:
            def fetched():
                return int(Path(f"/proc/{{java_of(os.getpid())}}/io").read_text().split()[1])
            state, size = State(run, model=model, optimizer=optimizer), sum(run.checkpoints()[0].files.values())
            # The first one also reads the Java process's own classes.
            assert state.resume() == 1
            before = fetched()
            state.resume()
            (here / f"share-{{rank}}").write_text(str((fetched() - before) / size))
        moments = [state["exp_avg"].full_tensor() for state in optimizer.state.values()]
        whole = [[each.full_tensor().detach() for each in model.parameters()], moments]
        torch.testing.assert_close(whole, torch.load(here / "whole.pt"), rtol=0, atol=0)
        """
    assert on_ranks(3, store, three).wait() == [0] * 3
    assert [0.3 < float(file.read_text()) < 0.4 for file in tmp_path.glob("share-*")] == [True] * 3
    model = nn.Sequential(*(nn.Linear(2048, 2048) for _ in range(3)), nn.Linear(2048, 1))
    optimizer, expected = torch.optim.Adam(model.parameters()), torch.load(tmp_path / "whole.pt")
    with cairn.Run(store, "job") as run:
        assert cairn.torch.State(run, model=model, optimizer=optimizer).resume() == 1
    whole = [list(model.parameters()), [state["exp_avg"] for state in optimizer.state.values()]]
    torch.testing.assert_close(whole, expected, rtol=0, atol=0)
    if not store.startswith("s3:"):
        subprocess.run([CHECKOUT / "bin/cairn", "export", store, "latest", tmp_path / "model"], check=True)
        torch.testing.assert_close(load_file(tmp_path / "model/model.safetensors"), model.state_dict(), rtol=0, atol=0)


def test_ranks_share_what_is_alike_and_keep_what_is_not(tmp_path, on_ranks):
    code = """
        mesh = init_device_mesh("cpu", (2,))
        model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(4)))
        grid = torch.arange(64.0).view(8, 8)
        def spread(values):
            return {str(how): nn.Parameter(distribute_tensor(values, mesh, [how])) for how in (Shard(1), Replicate())}
        with cairn.Run(store, "job") as run:
            state = State(run, model=model, sliced=spread(grid), own=(own := {"order": torch.arange(300).roll(rank)}))
            state.save(1)
            sizes = {name: size for name, size in run.wait().files.items() if size > 1 << 19}
            assert sorted(sizes) == ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], sizes
            assert max(sizes.values()) < 2.1 * (1 << 20)

            model[2].weight.data[5, 5] = rank
            state.save(2)
            model[2].weight.data.zero_(), own.clear()
            assert State(run, model=model, sliced=(back := spread(grid * 0)), own=own).resume() == 2
            assert model[2].weight[5, 5] == rank and own["order"].equal(torch.arange(300).roll(rank))
            assert all(each.full_tensor().equal(grid) for each in back.values())

            with pytest.raises(TypeError, match="interleaved"):
                State(run, fused={"w": distribute_tensor(grid, mesh, [_StridedShard(0, split_factor=2)])})
            huge = DTensor.from_local(torch.zeros(1).expand(64, 1 << 36), mesh, [Shard(0)])
            with pytest.raises(MemoryError):
                State(run, notes={"huge": huge}).save(3)
            with pytest.raises(ValueError, match="other names, types or shapes on rank 1"):
                State(run, model=nn.Linear(1, 1 + rank)).save(3)
            with pytest.raises(cairn.CairnError, match="different steps"):
                state.save(3 + rank)
        """
    assert on_ranks(2, tmp_path / "store", code).wait() == [0] * 2
    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(4)))
    with cairn.Run(tmp_path / "store", "job") as run, pytest.raises(cairn.CairnError, match="had other weights"):
        cairn.torch.State(run, model=model, sliced={}, own={}).resume()


def test_fsdp_over_tensor_parallelism_and_partial_gradients_come_back(tmp_path, on_ranks):
    code = """
        from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        def job():
            model = parallelize_module(nn.Linear(4, 8), mesh["tp"], ColwiseParallel())
            scale = nn.Parameter(distribute_tensor(torch.rand(3), mesh["tp"], [Replicate()]))
            fully_shard(model, mesh=mesh["dp"])
            return model, scale, State(run, model=model, loose={"scale": scale}, optimizer=torch.optim.SGD([scale]))
        with cairn.Run(store, "job") as run:
            model, scale, state = job()
            scale.grad = DTensor.from_local(torch.full((3,), float(rank)), mesh["tp"], [Partial()])
            state.save(1)
            model2, scale2, state = job()
            state.resume()
            assert model2.weight.full_tensor().equal(model.weight.full_tensor())
            assert scale2.full_tensor().equal(scale.full_tensor())
            assert scale2.grad.placements == (Partial(),) and scale2.grad.to_local().tolist() == [rank] * 3
            torch.save(model.weight.full_tensor(), here / f"whole-{rank}.pt")
        """
    assert on_ranks(4, tmp_path / "store", code).wait() == [0] * 4
    subprocess.run([CHECKOUT / "bin/cairn", "export", tmp_path / "store", "latest", tmp_path / "model"], check=True)
    assert load_file(tmp_path / "model/model.safetensors")["weight"].equal(torch.load(tmp_path / "whole-0.pt"))


def test_ranks_that_tolerate_outages_hear_of_divergence_at_the_same_save(tmp_path, on_ranks):
    code = """
        model = nn.Linear(4, 4)
        with cairn.Run(store, "job", tolerate_outages=timedelta(minutes=5), rank_timeout=timedelta(minutes=1)) as run:
            state, step = State(run, model=model), 1
            state.save(1, wait=True)
            for _ in range(8):
                model.bias.data.fill_(float("nan"))
                with pytest.raises(cairn.DivergedError):
                    for step in range(step + 1, 100_000):
                        state.save(step)
                assert state.resume() == 1
        """
    assert on_ranks(2, tmp_path / "store", code).wait() == [0] * 2


def test_ranks_train_on_through_an_outage(minio, tmp_path, on_ranks):
    code = """
        model = nn.Linear(4, 4)
        with cairn.Run(store, "job", tolerate_outages=timedelta(minutes=5)) as run:
            state = State(run, model=model)
            state.save(0, wait=True)
            dist.barrier()
            (here / "saved").touch()
            while not (here / "stopped").exists():
                time.sleep(0.05)
            for step in range(1, 6):
                state.save(step)
                run.should_stop()
            (here / f"trained-{rank}").touch()
            model.bias.data.fill_(6)
            state.save(6, wait=True)
            model.bias.data.zero_()
            assert state.resume() == 6 and model.bias.tolist() == [6] * 4
        """
    ranks = on_ranks(2, minio.store(), code)
    eventually((tmp_path / "saved").exists)
    minio.stop()
    try:
        (tmp_path / "stopped").touch()
        eventually((tmp_path / "trained-0").exists)
    finally:
        minio.start()
    assert ranks.wait() == [0, 0]


def test_ranks_without_a_process_group_meet_in_the_store(tmp_path, script):
    code = """
        import torch
        with cairn.Run(store, "job", rank={rank}, world_size=2) as run:
            state = cairn.torch.State(run, notes=(notes := {{"own": torch.tensor([{rank}]), "all": torch.ones(3)}}))
            state.save(1)
            notes.clear()
            print(state.resume(), notes["own"].item(), notes["all"].sum().item())
        """
    ranks = [script(tmp_path, code.format(rank=rank)) for rank in (0, 1)]
    assert [each.stdout.read() for each in ranks] == ["1 0 3.0\n", "1 1 3.0\n"]
