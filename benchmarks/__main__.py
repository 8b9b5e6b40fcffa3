"""Runs a benchmark by name. `docs/results.md` has the results."""

import ast
import importlib
import sys
from pathlib import Path


def _list_commands() -> dict[str, str]:
    """Returns the first docstring line of every module with a `main`. Some need PyTorch, so none is imported."""
    summaries = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        module = ast.parse(path.read_text())
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            summaries[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return summaries


if __name__ == "__main__":
    commands = _list_commands()
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name not in commands:
        print("usage: python -m benchmarks NAME [--help] ...\n")
        for command, summary in commands.items():
            print(f"{command:16} {summary}")
        sys.exit(0 if name in ("-h", "--help") else 2)
    sys.argv[:2] = [f"python -m benchmarks {name}"]
    importlib.import_module(f"benchmarks.{name}").main()
