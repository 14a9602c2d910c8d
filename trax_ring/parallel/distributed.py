"""Joining several processes, on one machine or many, into one run."""

import contextlib
import ipaddress
import os
import socket

import jax

from trax_ring.support.checks import check_counts

__all__ = ["initialize"]

# (count, id) as Slurm, Open MPI and MPICH give them to each process that they start.
_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_NTASKS", "SLURM_PROCID"),
)


def initialize(
    coordinator: str,
    n_processes: int | None = None,
    process_id: int | None = None,
    timeout: int = 60,
) -> None:
    """Connects this process to the others. Call it before JAX computes anything.

    Args:
      coordinator: `HOST:PORT` on the machine of process 0, which listens on that address only.
        A name that the machine takes for a loopback address is refused, except `localhost`.
      n_processes: How many take part; by default what srun or mpirun says.
      process_id: This one's number, from 0; likewise.
      timeout: Seconds to wait for a process that is late, or has fallen silent.
    """
    for count, number in _LAUNCHER_VARIABLES:
        if count in os.environ and number in os.environ:
            n_processes = int(os.environ[count]) if n_processes is None else n_processes
            process_id = int(os.environ[number]) if process_id is None else process_id
    host, _, port = coordinator.rpartition(":")
    if not (host.strip("[] ") and port.isdigit()):
        raise ValueError(f"The coordinator must be given as HOST:PORT; got {coordinator!r}.")
    if n_processes is None or process_id is None or not 0 <= process_id < n_processes:
        raise ValueError(
            "Give the number of processes and this one's id, from 0 to one less than that "
            f"number, or start through srun or mpirun; got {n_processes} and {process_id}."
        )
    check_counts(timeout=timeout)
    if process_id == 0:
        _check_host(host, port)
    # The trainer handles SIGTERM itself, to stop all processes at one step.
    jax.config.update("jax_enable_preemption_service", False)
    # On JAX 0.12, processes hang in a collective if some of them load its program from the cache.
    jax.config.update("jax_enable_compilation_cache", False)
    jax.distributed.initialize(
        coordinator,
        n_processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,  # by default JAX listens on every address
        initialization_timeout=timeout,
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=timeout,
    )


def _check_host(host: str, port: str) -> None:
    """Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which no other one reaches."""
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return
    if host.lower() == "localhost":
        return
    try:
        found = [ipaddress.ip_address(at[0]) for *_, at in socket.getaddrinfo(host, None)]
    except socket.gaierror as error:
        raise ValueError(f"The coordinator's host {host!r} is unknown here: {error}") from error
    wild = [address for address in found if address.is_unspecified]
    if wild or all(address.is_loopback for address in found):
        raise ValueError(
            f"This machine takes the coordinator's host {host!r} for {(wild or found)[0]}, which "
            "is not the address that other machines reach it by. Give that address in numbers "
            f"(`hostname -I` lists them), or 127.0.0.1:{port} if all processes run here."
        )
