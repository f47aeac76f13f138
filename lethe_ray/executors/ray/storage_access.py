"""Checks that the workers can use the driver's storage."""

import os
import socket
from dataclasses import dataclass

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lethe_ray.errors import BadValue, InputError, StorageError, SweepError, last_line
from lethe_ray.storage.lease import Claim
from lethe_ray.storage.s3 import ADDRESS_VARIABLES, OUTAGE_VARIABLE

_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class StorageAccess:
    """The driver's claim and storage settings, as sent to workers. It has no credentials: each node uses its own."""

    claim: Claim
    variables: dict[str, str]

    @classmethod
    def of(cls, claim: Claim) -> "StorageAccess":
        names = *ADDRESS_VARIABLES, OUTAGE_VARIABLE
        return cls(claim, {name: os.environ[name] for name in names if name in os.environ})

    def enter(self) -> None:
        """Check the storage before a job, since this node may be new or another driver may have taken over."""
        self.set_variables()
        if not self.claim.holds():
            raise StorageError(self._other_folder())

    def _other_folder(self) -> str:
        return (
            f"the node {socket.gethostname()} does not see this driver's {self.claim.folder.location}. "
            "Use s3:// storage, or a folder that every node mounts at this path"
        )

    def check_nodes(self) -> None:
        """Probe each node that could run a job. A node that does not answer is checked by its first job."""
        probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_problem)
        asked = {}
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                asked[probe.options(scheduling_strategy=on_node).remote(self)] = node["NodeManagerAddress"]
        answers, late = ray.wait(list(asked), num_returns=len(asked), timeout=_TIMEOUT_SECONDS) if asked else ([], [])
        for answer in late:
            ray.cancel(answer, force=True)
        for answer in answers:
            try:
                if problem := ray.get(answer):
                    raise BadValue(("storage",), problem)
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                problem = f"cannot run lethe_ray ({last_line(str(error))}). Install it there."
                raise SweepError(f"the node {asked[answer]} {problem}") from error
            except ray.exceptions.RayError:
                continue  # the node is gone

    def set_variables(self) -> None:
        """Apply the driver's variables. The node's own take precedence, as it may know the server by another name."""
        own_endpoint = any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)
        for name, value in self.variables.items():
            if not (own_endpoint and name.startswith("AWS_ENDPOINT_URL")):
                os.environ.setdefault(name, value)


def _problem(access: StorageAccess) -> str | None:
    folder = access.claim.folder.without_retries
    try:
        access.set_variables()
        if not folder.is_local:
            folder.check_usable()
        if not access.claim.holds():
            return f"{access._other_folder()}."
        folder.try_writing()
    except (InputError, StorageError) as error:
        return f"the node {socket.gethostname()} {str(error).rstrip('.')}."
    return None
