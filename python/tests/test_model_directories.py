"""What `export`, `average` and `slim` make of directories as PyTorch's users have them, tried with the real loaders."""

import argparse
import json
import shutil
import subprocess

import diffusers
import peft
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_map

import cairn
from conftest import CHECKOUT
from forks import Ranks
from trainer_jobs import llama

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def command(tmp_path):
    def one(*arguments, status=0):
        words = [CHECKOUT / "bin/cairn", *map(str, arguments)]
        ended = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == status, ended.stderr
        return ended.stderr

    return one


@pytest.fixture
def put(command, tmp_path):
    def one(name, write):
        (tmp_path / name).mkdir()
        write(tmp_path / name)
        command("put", name, "store", "--id", name)

    return one


def assert_same(found, expected):
    found, expected = (each.state_dict() if hasattr(each, "state_dict") else each for each in (found, expected))
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def shifted(model, by):
    with torch.no_grad():
        for each in model.parameters():
            each.copy_((each * 64).round() / 64 + by)
    return model


def gpt2():
    transformers.set_seed(0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))


def moments(model):
    return {
        "state": {
            name: {"exp_avg": each.detach(), "step": torch.tensor(3.0)} for name, each in model.named_parameters()
        }
    }


NESTINGS = {
    "bare": lambda model: model.state_dict(),
    "as the docs say": lambda model: {"model": model.state_dict(), "optimizer": moments(model)},
    "in an app": lambda model: {"app": {"model": model.state_dict(), "optim": moments(model)}},
    "beside an average": lambda model: {
        "model": model.state_dict(),
        "ema": model.state_dict(),
        "step": torch.tensor(1),
    },
}


@pytest.mark.parametrize(
    ("make", "nesting"), [(gpt2, "as the docs say"), (gpt2, "in an app"), (llama, "bare"), (llama, "beside an average")]
)
def test_the_model_in_a_state_dict_of_dcp_loads(command, put, tmp_path, make, nesting):
    def with_dcp(by):
        def write(path):
            model = shifted(make(), by)
            model.config.save_pretrained(path)
            writer = dcp.HuggingFaceStorageWriter(str(path), save_distributed=True)
            # safetensors refuses tensors that share memory.
            dcp.save(tree_map(torch.clone, NESTINGS[nesting](model)), storage_writer=writer)

        return write

    put("a", with_dcp(0)), put("b", with_dcp(2))
    command("average", "store", "a", "b", "--id", "mean")
    for name, by in ("a", 0), ("mean", 1):
        command("export", "store", name, f"{name}-out")
        assert_same(load_file(tmp_path / f"{name}-out/model.safetensors"), shifted(make(), by))
        assert_same(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / f"{name}-out"), shifted(make(), by))


def adapter(seed=0, by=0.0, **settings):
    base = llama()
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **settings)
    model = peft.get_peft_model(base, config)
    for each in (each for each in model.parameters() if each.requires_grad):
        each.data = (each.data * 64).round() / 64 + by
    return model


def test_adapters_are_exported_for_peft_and_averaged_only_if_they_are_akin(command, put, tmp_path):
    sources = {"a": adapter(), "near": adapter(by=1 / 32), "apart": adapter(seed=1), "scaled": adapter(lora_alpha=32)}
    for name, model in sources.items():
        put(name, model.save_pretrained)
    command("average", "store", "a", "near", "--id", "mean")
    command("export", "store", "mean", "out", "--max-shard", "100")
    assert_same(peft.PeftModel.from_pretrained(llama(), tmp_path / "out"), adapter(by=1 / 64))
    assert "began apart" in command("average", "store", "a", "apart", status=1)
    assert "lora_alpha is 8 in a, but 32 in scaled" in command("average", "store", "a", "scaled", status=1)


def pipeline(by):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [4]}
    unet = diffusers.UNet2DModel(8, layers_per_block=1, norm_num_groups=2, add_attention=False, **blocks)
    return diffusers.DDPMPipeline(shifted(unet, by), diffusers.DDPMScheduler())


def test_a_pipeline_keeps_its_folders_variants_and_code(command, put, tmp_path):
    def saved(by):
        def write(path):
            pipeline(by).save_pretrained(path)
            pipeline(by).to(torch.float16).save_pretrained(path, variant="fp16", max_shard_size="3KB")
            (path / "pipeline.py").write_text("# code")
            (path / "ema.pt").write_text("pickled")

        return write

    put("a", saved(0)), put("b", saved(2))
    assert "leaves out [ema.pt]" in command("average", "store", "a", "b", "--id", "mean")
    command("get", "store", "mean", "mean")
    assert (tmp_path / "mean/pipeline.py").exists()
    assert not list(tmp_path.glob("mean/**/*.index*.json"))
    for variant in None, "fp16":
        assert_same(diffusers.DDPMPipeline.from_pretrained(tmp_path / "mean", variant=variant).unet, pipeline(1).unet)
        family = ".".join(filter(None, ["unet/diffusion_pytorch_model", variant]))
        command("export", "store", "a", f"unet-{variant}", "--family", family, "--max-shard", "3KB")
        assert_same(
            diffusers.UNet2DModel.from_pretrained(tmp_path / f"unet-{variant}", variant=variant), pipeline(0).unet
        )


def test_a_narrower_type_spares_what_needs_its_precision_and_is_in_the_configuration(command, put, tmp_path):
    def write(path):
        llama().save_pretrained(path)
        more = {
            "gate.e_score_correction_bias": torch.rand(4),
            "up.weight": torch.rand(2, 2).to(torch.float8_e4m3fn),
            "up.weight_scale_inv": torch.rand(1, 1),
        }
        save_file(load_file(path / "model.safetensors") | more, path / "more", {"format": "pt"})
        (path / "more").replace(path / "model.safetensors")

    put("a", write)
    assert "2 tensors need their precision" in command("export", "store", "a", "out", "--dtype", "bf16")
    types = {name: each.dtype for name, each in load_file(tmp_path / "out/model.safetensors").items()}
    assert {name for name in types if types[name] == torch.float32} == {
        "gate.e_score_correction_bias",
        "up.weight_scale_inv",
    }
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").dtype == torch.bfloat16
    assert_same(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out"), llama().bfloat16())


def test_an_index_that_is_left_from_shards_is_passed_over(command, put, tmp_path):
    def write(path):
        llama().save_pretrained(path, max_shard_size="2KB")
        shifted(llama(), 1).save_pretrained(path)
        assert (path / "model.safetensors.index.json").exists()

    put("a", write)
    command("average", "store", "a", "a", "--id", "mean")
    for name in "a", "mean":
        command("export", "store", name, f"{name}-out")
        assert_same(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / f"{name}-out"), shifted(llama(), 1))


def test_sources_of_another_configuration_or_tokenizer_are_refused(command, put):
    def saved(vocabulary, **settings):
        def write(path):
            model = llama()
            model.config.update(settings)
            model.save_pretrained(path)
            (path / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))

        return write

    put("a", saved({"dtype": 0}))
    put("alike", saved({"dtype": 0}, use_cache=False))
    put("other", saved({"dtype": 1}, rms_norm_eps=0.5))
    command("average", "store", "a", "alike")
    said = command("average", "store", "a", "other", status=1)
    assert "In config.json, rms_norm_eps is 1e-06 in a, but 0.5 in other. In tokenizer.json, model is" in said
    assert "rms_norm_eps" in command("average", "store", "a", "other", "--allow-differences")


def test_the_states_of_an_averaged_model_are_averaged(command, put, tmp_path):
    for name, count in ("a", 1), ("b", 3):
        model = torch.optim.swa_utils.AveragedModel(torch.nn.Linear(1, 1))
        model.n_averaged += count
        put(name, lambda path: save_file(model.state_dict(), path / "model.safetensors"))  # noqa: B023
    command("average", "store", "a", "b", "--id", "mean")
    command("export", "store", "mean", "out")
    assert load_file(tmp_path / "out/model.safetensors")["n_averaged"] == 3


def test_the_optimizer_of_a_trainers_checkpoint_is_dropped_by_that_word(command, tmp_path):
    shutil.copytree(CHECKOUT / "tests/release/fixtures/0.3.0/transformers", tmp_path / "store")
    assert "optimizer.pt, rng_state.pth" in command("slim", "store", "latest", "--drop", "optimiser", status=1)
    command("slim", "store", "latest", "--drop", "optimizer")
    whole, slim = sorted(
        (set(each.files) for each in cairn.list_checkpoints(tmp_path / "store")), key=len, reverse=True
    )
    assert whole - slim == {"optimizer.pt"}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, str(self.path))


def test_a_pickle_is_converted_by_the_line_in_its_refusal_and_none_of_its_code_runs(command, put, tmp_path):
    settings = argparse.Namespace(trap=Trap(tmp_path / "sprung"))
    stored = {"state_dict": llama().state_dict(), "optimizer_states": [moments(llama())], "hyper_parameters": settings}
    put("a", lambda path: torch.save(stored, path / "last.ckpt"))
    assert "cairn.torch.to_safetensors(" in command("export", "store", "a", "out", status=1)
    assert_same(load_file(cairn.torch.to_safetensors(tmp_path / "a/last.ckpt", tmp_path / "converted")), llama())
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(ValueError, match=r"under \['state_dict'"):
        cairn.torch.to_safetensors(tmp_path / "a/last.ckpt", tmp_path / "other", key="ema")


def test_the_slices_of_dcps_pickles_are_joined(tmp_path):
    (tmp_path / "job.py").write_text(
        f"""
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

dist.init_process_group("gloo")
grid = distribute_tensor(torch.arange(15.0).view(3, 5), init_device_mesh("cpu", (2,)), [Shard(1)])
model = {{"model.grid": grid, "count": torch.tensor(7)}}
app = {{"model": model, "optim": {{"state": {{"grid": grid}}, "lr": 0.1}}}}
dcp.save({{"app": app}}, checkpoint_id={str(tmp_path / "dcp")!r})
dist.destroy_process_group()
"""
    )
    assert Ranks(2, tmp_path / "job.py").wait() == [0, 0]
    found = load_file(cairn.torch.to_safetensors(tmp_path / "dcp", tmp_path / "out"))
    assert_same(found, {"model.grid": torch.arange(15.0).view(3, 5), "count": torch.tensor(7)})
