"""Install berth from a wheel and from Git, each into a clean virtual environment, and run `plan` and `up`."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment["KUBECONFIG"] = str(Path(cwd, "no-kubeconfig"))
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_installation(requirement, directory):
    venv.create(directory, symlinks=os.name != "nt")
    bin_directory = directory / ("Scripts" if os.name == "nt" else "bin")
    python = shutil.which("python", path=bin_directory)
    run_command(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python, requirement, cwd=directory)
    berth = shutil.which("berth", path=bin_directory)
    example_path = shutil.copy(ROOT / "examples" / "shop.yaml", directory)
    plan_output = run_command(berth, "plan", "-f", example_path, "-o", "html", cwd=directory)
    snapshot_output = run_command(berth, "up", "-f", example_path, "--", berth, "snapshot", cwd=directory)
    if "zone-a" not in plan_output or '"Running"' not in snapshot_output:
        sys.exit(f"{requirement}: the example was not placed")
    print(f"{requirement}: plan and up work")


def main():
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        run_command(
            sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", directory, ROOT, cwd=directory
        )
        check_installation(next(directory.glob("*.whl")), directory / "from-wheel")
        check_installation(f"git+{ROOT.as_uri()}", directory / "from-git")


if __name__ == "__main__":
    main()
