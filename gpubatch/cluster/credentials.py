"""TLS credentials made for one cluster. Whoever holds them can run code on it."""

import os
from pathlib import Path

from distributed import Security

from gpubatch.errors import JobRefusedError

CERTIFICATE, KEY = "cert.pem", "key.pem"


def make_credentials(folder: Path) -> dict[str, str]:
    """Write new keys in a folder that has none, and return them as a job's `cluster.tls`."""
    files = {"ca_file": folder / CERTIFICATE, "cert": folder / CERTIFICATE, "key": folder / KEY}
    if any(path.exists() for path in files.values()):
        raise JobRefusedError(f"{folder} already holds keys; remove them, or choose another folder")
    try:
        write_credentials(Security.temporary(), folder)
    except OSError as error:
        raise JobRefusedError(f"cannot write keys in {folder}: {error.strerror}") from None
    return {key: str(path.absolute()) for key, path in files.items()}


def write_credentials(security: Security, folder: Path) -> None:
    """Save what `Security.temporary` made, readable only by this user."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    made = security.get_tls_config_for_role("worker")
    for name, text in ((CERTIFICATE, made["cert"]), (KEY, made["key"])):
        descriptor = os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            if os.fstat(descriptor).st_mode & 0o077:
                raise JobRefusedError(
                    f"the file system of {folder} cannot keep a key private; use another"
                )
            file.write(text)


def tls_arguments(folder: Path) -> list[str]:
    """The options that give a folder's keys to Dask. The certificate is its own authority."""
    files = {"--tls-ca-file": CERTIFICATE, "--tls-cert": CERTIFICATE, "--tls-key": KEY}
    return [word for flag, name in files.items() for word in (flag, str(folder / name))]
