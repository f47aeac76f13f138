"""How the workers of one job form torch's process group."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from lethe_ray.storage.s3 import outage_seconds
from lethe_ray.training.distributed import DistributedContext

_PEER_SECONDS = 1800


def join(distributed: DistributedContext, *, whole_gpus: bool) -> None:
    """On the interface by which Ray knows the node. NCCL refuses two workers on one card, so shares of one use gloo."""
    host = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, name)
    tcp_store = vars(dist)["TCPStore"]  # public, but torch's annotations omit it
    timeout = timedelta(seconds=_PEER_SECONDS + outage_seconds())
    if distributed.is_main_process:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        host, port = broadcast_from_rank_zero((host, listener.getsockname()[1]))
        store = tcp_store(host, port, distributed.size, True, timeout, master_listen_fd=listener.detach())
    else:
        meeting: Any = broadcast_from_rank_zero(None)
        store = tcp_store(meeting[0], meeting[1], distributed.size, False, timeout)
    backend = "nccl" if whole_gpus else "gloo"
    dist.init_process_group(backend, store=store, rank=distributed.rank, world_size=distributed.size, timeout=timeout)
