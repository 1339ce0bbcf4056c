"""What `forks` imports once."""

import lightning.pytorch  # noqa: F401
import peft  # noqa: F401
import torch._dynamo
import torch.distributed.fsdp  # noqa: F401
from transformers import LlamaForCausalLM, Trainer  # noqa: F401
