import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
HOMES = {"runtime": "tradeonce", "actors": "tradeonce/actors", "adapters": "tradeonce/adapters"}


def test_the_wheel_holds_every_source_file_and_nothing_else(tmp_path):
    source, expected = tmp_path / "source", set()
    for folder, home in HOMES.items():
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        files = [path for path in (source / folder).rglob("*") if path.is_file()]
        expected |= {f"{home}/{path.relative_to(source / folder).as_posix()}" for path in files}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for cache in (source / "runtime/__pycache__", source / "adapters/alpaca/__pycache__"):
        cache.mkdir()
        (cache / "stale.cpython-312.pyc").touch()

    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True)

    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {"tradeonce/py.typed", "tradeonce/demo/strategy.py"} <= expected
