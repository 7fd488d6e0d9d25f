import re
import shlex
import subprocess
import sys

import pytest

from tests.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "reference/README.md"]
README_EXAMPLES = re.findall(r"```console\n\$ (.*?)\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    ("command", "expected_output"), README_EXAMPLES, ids=[command for command, _ in README_EXAMPLES]
)
@pytest.mark.usefixtures("no_explicit_version")
def test_the_readme_shows_real_output(command, expected_output):
    process = subprocess.run(
        [sys.executable, "-m", *shlex.split(command)], cwd=ROOT, capture_output=True, encoding="utf-8"
    )
    assert re.fullmatch(".*".join(map(re.escape, expected_output.split("...\n"))), process.stdout, re.DOTALL), (
        process.stdout
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
