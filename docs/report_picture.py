"""Runs the README's first command, and saves the pictures in its report as docs/report.png.

python docs/report_picture.py
"""

import base64
import io
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent


def main() -> None:
    command = re.findall(r"(?m)^gpubatch regrid .*", (DOCS.parent / "README.md").read_text())[0]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, check=True)
        page = Path(folder, "report.html").read_text()
    found = re.findall(r'base64,([^"]+)', page)[:3]
    before, after, key = (Image.open(io.BytesIO(base64.b64decode(x))) for x in found)
    sheet = Image.new("RGB", (2 * before.width, before.height + key.height), "white")
    sheet.paste(before)
    sheet.paste(after, (before.width, 0))
    sheet.paste(key, (before.width // 2, before.height))
    sheet.save(DOCS / "report.png", optimize=True)


if __name__ == "__main__":
    main()
