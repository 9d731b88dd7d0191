import ast
import subprocess
import sys
from pathlib import Path

import jaxbandits

LAYERS = ["core", "_xla", "numerics", "preferences", "unified", "environments", "policies", "engine"]
LAYERS += ["io", "data", "studies", "execution", "results", "library", "tuning", "ranking", "fitting"]
LAYERS += ["evaluation", "papers", "cli"]
PURE = LAYERS[: LAYERS.index("io")]
PURE_IMPORTS = {"chex", "jax", "numpy", "optax", "scipy", "jaxbandits"}
PURE_IMPORTS |= sys.stdlib_module_names - {"io", "os", "pathlib"}


def imports(layer):
    for path in (Path(jaxbandits.__file__).parent / layer).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_each_layer_imports_only_those_above_it():
    for place, layer in enumerate(LAYERS):
        allowed = set(LAYERS[: place + 1]) - ({"environments"} if layer == "policies" else set())
        assert {parts[1] for parts in imports(layer) if parts[0] == "jaxbandits" and parts[1:]} <= allowed, (
            layer
        )


def test_the_pure_layers_need_no_other_library():
    assert {parts[0] for layer in PURE for parts in imports(layer)} <= PURE_IMPORTS


def test_importing_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from jaxbandits import *; now = jax.config.values\n"
    code += "print([name for name in before if before[name] != now[name]])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
