"""A real Slurm of one node, on loopback, with two GPUs that exist only on paper."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey")


def why_unavailable():
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"Slurm is not installed (no {missing[0]})"
    if os.geteuid() != 0:
        return "starting Slurm needs root"
    # Its daemons listen on the address of the host's name.
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        return "the host's name is not a loopback address"
    return None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@contextmanager
def background(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)


@contextmanager
def running_slurm(folder):
    """Gives the variables that point Slurm's commands at it."""
    host, address = (
        socket.gethostname().partition(".")[0],
        socket.gethostbyname(socket.gethostname()),
    )
    settings = {
        "ClusterName": "gpubatch",
        "SlurmctldHost": f"{host}({address})",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "AuthInfo": f"socket={folder}/munge.socket",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SchedulerParameters": "batch_sched_delay=0",
        "SlurmdParameters": "config_overrides",
        "KillWait": 3,
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr={address} CPUs=16 RealMemory=64000 Gres=gpu:2",
        "PartitionName": "gpu Nodes=ALL Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={x}\n" for key, x in settings.items()))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    variables = {"SLURM_CONF": str(folder / "slurm.conf")}
    environment = os.environ | variables
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    files = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "-F", *(f"--{flag}={folder}/munge.{x}" for flag, x in files.items())]

    def ask(*command):
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.enter_context(background(command, env=environment, stdout=log, stderr=log))
            wait_until((folder / "munge.socket").exists, 20)
        wait_until(lambda: ask("sinfo", "-h", "-o", "%t") == "idle\n", 60)
        try:
            yield variables
        finally:
            ask("scancel", "--me")
            wait_until(lambda: not ask("squeue", "-h"), 60)
