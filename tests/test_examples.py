"""Every example runs and checks its own result, and so does the code in the manual."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
SMALLER = {"denoise": ["--size", "128"], "cart_pole": ["--times", "50"]}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)
]


def skip_without_extras(code):
    for name in "torch", "jax":
        if f"import {name}" in code and find_spec(name) is None:
            pytest.skip(f"needs {name}")


def run(arguments, folder):
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path):
    skip_without_extras(example.read_text(encoding="utf-8"))
    assert run([example, *SMALLER.get(example.stem, [])], tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "example",
    [path for path in EXAMPLES if "--xp" in path.read_text(encoding="utf-8")],
    ids=lambda path: path.stem,
)
def test_example_on_cupy(example, dtype, tmp_path):
    assert run([example, "--xp", "cupy", "--dtype", dtype], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_code_in_the_manual(page, tmp_path):
    code = "\n".join(python_blocks(page))
    skip_without_extras(code)
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    run(["page.py"], tmp_path)
