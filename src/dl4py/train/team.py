"""The processes that train one model together, under `torchrun`."""

import os

import torch.distributed as dist


def is_leader() -> bool:
    """Whether this process is the one that prints and saves: rank 0, or the only one."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank() == 0
    return not _is_launched() or os.environ["RANK"] == "0"


def _is_launched() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1" and {"RANK", "MASTER_ADDR"} <= os.environ.keys()
