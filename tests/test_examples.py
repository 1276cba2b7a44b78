import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PRINTS = {
    "lost_reply.py": ["filled 100, repeat: False", "filled 100, repeat: True", "orders at the broker: 1"],
    "exit_by_hand.py": [
        "stop-loss: filled (cut), sold 40",
        "end-of-day: satisfied (already_flat), sold 0",
        "held at the broker: {}",
    ],
    "rebalance.py": ["{'AAPL': '320', 'MSFT': '75'}", "{'AAPL': '320', 'MSFT': '75'}", "orders at the broker: 2"],
    "quote_on_alpaca.py": [
        "denied: max_position is 150; 100 is in use long, and this order adds 100",
        "filled 100 at 187.20",
    ],
}


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.py")))
def test_an_example(name, tmp_path):
    assert run(tmp_path, ROOT / "examples" / name) == PRINTS[name]


def test_the_readme_example(tmp_path):
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    promised = re.findall(r"print\(.*  # (.*)", program)
    assert promised
    assert run(tmp_path, "-c", program) == promised
