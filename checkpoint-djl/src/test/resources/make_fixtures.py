"""Writes the files beside it with PyTorch: python make_fixtures.py"""

import io
import json
import zipfile

import torch
from safetensors.torch import save_file
from torch import nn


def save_script(source: nn.Module, file: str, compression: int = zipfile.ZIP_STORED) -> None:
    module = io.BytesIO()
    torch.jit.save(torch.jit.script(source), module)
    # The debug records hold the paths of this machine's PyTorch sources.
    with zipfile.ZipFile(module) as whole, zipfile.ZipFile(file, "w", compression) as lean:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                lean.writestr(name, whole.read(name))


torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3), nn.Linear(6, 3))
net(torch.randn(32, 4))  # Moves the BatchNorm statistics off their defaults.
net.eval()

save_script(net, "script.pt")
save_file(net.state_dict(), "torch.safetensors")
with open("torch-output.json", "w") as out:
    json.dump(net(torch.arange(4.0).reshape(1, 4))[0].tolist(), out)
save_file({"01Linear_weight": torch.ones(6, 4, dtype=torch.bfloat16)}, "bf16.safetensors")

tied = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
tied[2].weight = tied[0].weight
save_script(tied, "tied.pt")

# 128 MiB of weights, which are nearly all zero, so that the file is small.
wide = nn.Sequential(nn.Linear(4096, 8192, bias=False), nn.BatchNorm1d(8192))
with torch.no_grad():
    wide[0].weight.zero_()[::512, 0] = torch.arange(1.0, 17)
save_script(wide, "wide.pt", zipfile.ZIP_DEFLATED)
