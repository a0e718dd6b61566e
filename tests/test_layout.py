"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A module may import from its own package, and from the layers above its own in this list.
LAYERS = [
    ["connectors"],
    ["errors", "compiled", "readiness", "commits", "background", "allocator"],
    ["batches", "settings", "packing"],
    ["hashing", "twins", "snapshots", "connections", "configuration"],
    ["records"],
    ["features", "learning", "feedback", "decisions"],
    ["monitoring"],
    ["scoring"],
    ["stream", "single_steps"],
    ["singles"],
    ["in_flight"],
    ["engine"],
    ["state", "history", "dead_letters", "simulator", "cases", "one_by_one", "pace"],
    ["schedule", "journal", "intake", "tuning", "inbox", "autosave", "traffic", "report"],
    ["follower", "imitation", "doctor", "direct", "proposal"],
    ["explain"],
    ["desk"],
    ["outbox"],
    ["daemon", "replay", "warmup", "api", "estimators"],
    ["send", "demo", "web"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def part_of(module):
    top, _, rest = module.partition(".")
    return rest.partition(".")[0] if top == "filter" else top if top == "connectors" else None


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    paths = [*ROOT.glob("filter/**/*.py"), *ROOT.glob("connectors/**/*.py")]
    assert paths
    for path in paths:
        own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for other in filter(None, map(part_of, imports(path))):
            assert other == own or LEVELS[other] < LEVELS[own], f"{path} imports {other}"


def test_help_loads_no_heavy_library():
    code = "import sys, filter.cli; print({'numpy', 'pyarrow', 'kafka', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
