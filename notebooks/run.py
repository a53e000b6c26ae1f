"""Runs notebooks, each in a new kernel, and stores their outputs: `python -m notebooks.run [NOTEBOOK...]`."""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbclient
import nbformat
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parent
NO_PROGRESS_BARS = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONWARNINGS": "ignore:IProgress not found"}


def execute(path: Path, folder: Path, **environment: str) -> nbformat.NotebookNode:
    """The notebook with new outputs, run in the working folder `folder`. The file is not changed."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        # A run with no `out` goes to a temporary folder, which it prints, and which should not outlive the notebook.
        environment |= {"TMPDIR": scratch}
        # A socket in a private folder, where there are such sockets, in place of an open port.
        socket = {"transport": "ipc", "ip": f"{scratch}/kernel"} if os.name == "posix" else {}
        options = {"timeout": 600, "record_timing": False, "coalesce_streams": True}
        client = nbclient.NotebookClient(notebook, config=Config(KernelManager=socket), **options)
        client.execute(cwd=str(folder), env=os.environ | NO_PROGRESS_BARS | environment)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "stream":
                output.text = output.text.replace(scratch, "$TMPDIR")
    return notebook


def printed(notebook: nbformat.NotebookNode) -> str:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def main() -> None:
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            notebook = execute(path, Path(folder))
        for place in (sys.prefix, Path.home(), FOLDER.parent, tempfile.gettempdir()):
            if f"{place}{os.sep}" in printed(notebook):
                sys.exit(f"{path.name} prints a path under {place}, so its outputs were not stored")
        nbformat.write(notebook, path)
        print(f"{path.name}: {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
