"""Install one framework from PyPI into a folder of its own: `python install.py NAME FOLDER`.

The frameworks pin versions that exclude each other. Each folder goes on the path above the development environment.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PIP = [sys.executable, "-m", "pip"]
EMPTY_MODULES = {
    "funasr": {"kaldiio.py": ""},  # its licence forbids this use
    "parler": {"wandb.py": "Audio = None\n", "evaluate.py": ""},  # the script imports them, but only to report
    "nemo": {  # in place of its telemetry
        "nemo/lightning/one_logger_callback.py": "from nemo.lightning.base_callback import BaseCallback\n"
        "class OneLoggerNeMoCallback(BaseCallback):\n    def update_config(self, *_, **__): ...\n"
    },
}


def install(name, folder):
    shutil.rmtree(folder, ignore_errors=True)
    requirements = Path(__file__).with_name("requirements") / f"{name}.txt"
    subprocess.run([*PIP, "install", "-q", "--no-deps", "--no-compile", "-t", folder, "-r", requirements], check=True)
    for library in folder.glob("torchaudio/**/*.so"):  # they do not load beside a PyTorch for the CPU
        library.unlink()
    for path, code in EMPTY_MODULES.get(name, {}).items():
        (folder / path).write_text(code)
    if name == "fairseq":
        add_fairseq(folder)


def add_fairseq(folder):
    """Add fairseq from its source package, with the changes that it and Hydra need under Python 3.11."""
    with tempfile.TemporaryDirectory() as temporary:
        download = ["download", "-q", "--no-deps", "--no-build-isolation", "-d", temporary, "fairseq==0.12.2"]
        subprocess.run([*PIP, *download], check=True, env=os.environ | {"PYTHONPATH": str(folder)})
        with tarfile.open(next(Path(temporary).glob("*.tar.gz"))) as archive:
            archive.extractall(temporary, filter="data")
        for package in ("fairseq", "fairseq_cli"):
            source = Path(temporary, "fairseq-0.12.2", package)
            shutil.copytree(source, folder / package, ignore=shutil.ignore_patterns("examples"))
    for path in [*folder.glob("fairseq/**/*.py"), *folder.glob("hydra/**/*.py")]:
        path.write_text(re.sub(r"@dataclass$", "@dataclass(unsafe_hash=True)", path.read_text(), flags=re.MULTILINE))
    build = (
        "import numpy, setuptools; from Cython.Build import cythonize; "
        "setuptools.setup(packages=[], include_dirs=[numpy.get_include()], script_args=['build_ext', '--inplace'], "
        "ext_modules=cythonize('fairseq/data/data_utils_fast.pyx', language='c++', force=True))"
    )
    subprocess.run([sys.executable, "-c", build], check=True, cwd=folder, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    install(sys.argv[1], Path(sys.argv[2]).absolute())
