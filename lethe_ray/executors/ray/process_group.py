"""Connects the workers of a Ray Train group through torch.distributed."""

import os
import socket
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from lethe_ray.storage.s3 import outage_seconds
from lethe_ray.training.distributed import DistributedContext

_PEER_SECONDS = 1800


def join_process_group(distributed: DistributedContext, *, whole_gpus: bool) -> None:
    """Join the group on Ray's network interface. NCCL refuses two workers on one GPU, so fractional GPUs use gloo."""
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
        rendezvous: Any = broadcast_from_rank_zero(None)
        store = tcp_store(rendezvous[0], rendezvous[1], distributed.size, False, timeout)
    backend = "nccl" if whole_gpus and torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=store, rank=distributed.rank, world_size=distributed.size, timeout=timeout)
