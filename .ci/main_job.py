"""Runs the main workflow through an installed `goldset` command, in an empty directory."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import goldset

COMMAND = str(Path(sys.executable).with_name("goldset"))


def run_command(line: str, status: int = 0) -> dict:
    process = subprocess.run([COMMAND, *line.split(), "--json"], capture_output=True, text=True)
    assert process.returncode == status, (line, process.stderr)
    return json.loads(process.stdout)


def check_main_workflow() -> None:
    rows = [[f"ad-{n}", f"広告 {n}", *["NG" if n < 8 else "OK"] * 4] for n in range(20)]
    rows[0][3], rows[1][5], rows[19][5] = "OK", "OK", "NG"  # one dispute, one miss and one false alarm
    with Path("ads.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "text", "first", "second", "final", "model"], *rows])

    run_command("project create ads")
    assert run_command("import ads ads.csv --annotators first,second")["annotations"] == 40
    assert run_command("status ads")["disputed"] == 1
    assert run_command("agreement ads")["metrics"]["observed"]["value"] == 0.95
    run_command("release create ads v1", status=2)
    assert run_command("resolve ads ads.csv --label final")["decided"] == 1
    release_hash = run_command("release create ads v1")["hash"]
    assert run_command("export ads@v1 v1")["hash"] == run_command("verify v1")["hash"] == release_hash
    for gold in ("ads@v1", "v1"):
        counts = run_command(f"score {gold} ads.csv --prediction model")["counts"]
        assert [counts[name] for name in ("tp", "fn", "fp", "tn")] == [7, 1, 1, 11]


def check_demo() -> None:
    with subprocess.Popen([COMMAND, "demo", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http\S+", server.stdout.readline())[0]
            browser = build_opener(HTTPCookieProcessor(), ProxyHandler({}))
            home = browser.open(Request(url, headers={"Accept-Language": "ja"})).read().decode()
            assert "次にすること" in home
            assert browser.open(f"{url}/static/goldset.css").status == 200
        finally:
            server.terminate()


assert "site-packages" in goldset.__file__
check_main_workflow()
check_demo()
