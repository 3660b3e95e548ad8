"""Submits, lists and cancels jobs with a queue's own commands."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from gpubatch.cluster.queues.dialects import DIALECTS, job_class
from gpubatch.errors import JobRefusedError

_TIMEOUT_SECONDS = 300
# Clusters print banners with numbers of their own, so the id is known by the words around it.
_JOB_ID = re.compile(
    r"^(?:Submitted batch job |Job <|Your job |(?=\d+(?:[.;]\S+)?$))(\d+)", re.MULTILINE
)


class Queue:
    def __init__(self, kind: str) -> None:
        self._listing, self._job_class = DIALECTS[kind].listing, job_class(kind)
        self._submit = shlex.split(self._job_class.submit_command)
        if shutil.which(self._submit[0]) is None:
            raise JobRefusedError(
                f"cluster.kind is {kind}, but there is no {self._submit[0]} here. Run this on "
                "the cluster's login node, or see the scripts with `gpubatch submit --dry-run`."
            )

    def submit(self, script: str, logs: Path) -> str:
        """Queue a script, whose log goes in `logs`, and return the job's id."""
        logs.mkdir(parents=True, exist_ok=True)
        answer = _run(self._submit, script, logs)
        found = _JOB_ID.search(answer.stdout)
        if answer.returncode or not found:
            said = (answer.stderr + answer.stdout).strip()
            raise JobRefusedError(f"{self._submit[0]} did not take the job: {said}")
        return found[1]

    def unfinished(self) -> dict[str, str] | None:
        """What the queue says of each of this user's jobs, by id; None if it did not answer."""
        answer = _run(list(self._listing))
        if answer.returncode and "No unfinished job" not in answer.stderr:
            return None
        lines = re.findall(r"^\s*(\d+)\S*[ \t]*(.*)$", answer.stdout, re.MULTILINE)
        return {job_id: " ".join(state.split()) for job_id, state in lines}

    def cancel(self, job_ids: list[str]) -> None:
        if job_ids:
            _run([*shlex.split(self._job_class.cancel_command), *job_ids])


def _run(
    command: list[str], script: str = "", folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        # In its own session, or Ctrl-C could end it between queueing a job and printing its id.
        return subprocess.run(
            command,
            input=script,
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
