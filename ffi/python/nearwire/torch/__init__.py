"""The backend "nearwire" for `torch.distributed`, which carries CPU tensors.

    torch.distributed.init_process_group("nearwire")

PyTorch 2.14 and later find it by that name. Earlier versions, from 2.8, need `import nearwire.torch` first.
"""

import torch

if torch.__version__ < "2.8.0.dev0":
    raise ImportError(f"nearwire needs PyTorch 2.8 or later, and this is {torch.__version__}")

from ._backend import create

__all__: list[str] = []


def _register() -> None:
    """PyTorch calls this through the package's entry point."""
    torch.distributed.Backend.register_backend("nearwire", create, extended_api=True, devices=["cpu"])


_register()
