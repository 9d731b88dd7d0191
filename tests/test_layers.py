import re
import subprocess
import sys
from pathlib import Path

import pytest
from importlinter.cli import lint_imports


def test_each_layer_imports_only_what_it_may():
    assert lint_imports(str(Path(__file__).parent.parent / ".importlinter"), no_cache=True) == 0


@pytest.mark.thorough
def test_importing_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from jaxbandits import *; now = jax.config.values\n"
    code += "print([name for name in before if before[name] != now[name]])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_page_on_architecture_names_real_files():
    root = Path(__file__).parent.parent
    names = re.findall(r"`([\w/]+\.py)`", (root / "docs/architecture.md").read_text("utf-8"))
    missing = [n for n in names if not ((root / "jaxbandits" / n).exists() or (root / n).exists())]
    assert names and missing == []
