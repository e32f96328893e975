"""The configuration in the deployment guide, run by nginx on loopback."""

import json
import re
import subprocess

import pytest
import requests
from bs4 import BeautifulSoup

from tests.support.serving import find_free_port, is_listening, wait_until
from tests.support.suites import ROOT

pytestmark = [pytest.mark.nginx, pytest.mark.sqlite]


@pytest.fixture
def ports():
    return find_free_port(), find_free_port()


@pytest.fixture
def nginx(tmp_path, ports):
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    name = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *certificate.split(), *name.split()], cwd=tmp_path, check=True, capture_output=True)
    site = re.search("```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    replacements = {
        "listen 443": f"listen 127.0.0.1:{ports[0]}",
        ":8000": f":{ports[1]}",
        "gold.example.com": "127.0.0.1",
    }
    for old, new in {**replacements, "/etc/ssl/goldset": tmp_path, "/var/log/nginx": tmp_path}.items():
        assert old in site
        site = site.replace(old, str(new))
    temp_paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    configuration = (
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temp_paths}\n{site} }}"
    )
    (tmp_path / "nginx.conf").write_text(configuration)
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(ports[0]))
            yield f"https://127.0.0.1:{ports[0]}"
        finally:
            process.terminate()


def test_admin_setup_and_upload_work_behind_nginx_tls(nginx, ports, workspace, db, start_server, tmp_path):
    workspace.projects.create("ads")
    server = start_server(db, ports[1], GOLDSET_URL=nginx, GOLDSET_PROXY="127.0.0.1")
    link = wait_until(lambda: re.search(r"\S+/setup/\S+", server.log.read_text()))[0]
    with requests.Session() as browser:
        browser.trust_env, browser.verify = False, str(tmp_path / "certificate.pem")
        token = BeautifulSoup(browser.get(link).text, "html.parser").select_one("[name=csrf_token]")["value"]
        form = {"csrf_token": token, "name": "admin", "password": "long enough"}

        # Only a request known to have come by TLS has its referrer checked.
        assert browser.post(link, form, headers={"Referer": "https://other.example/"}).status_code == 400
        home = browser.post(link, form, headers={"Referer": link, "X-Forwarded-For": "192.0.2.9"})

        assert (home.status_code, home.url.startswith(nginx), "admin" in home.text) == (200, True, True)
        assert [cookie.secure for cookie in browser.cookies] == [True]
        assert "max-age" in home.headers["Strict-Transport-Security"]
        assert browser.get(f"{nginx}/sign-in", headers={"Host": "other.example"}).status_code == 400
        browser.headers["Authorization"] = f"Bearer {workspace.acting_as('admin').accounts.create_token()}"
        rows = "id,text\n" + "".join(f"{n},{'long ' * 2000}{n}\n" for n in range(300))  # past nginx's default of 1 MB
        job = browser.post(f"{nginx}/api/v1/projects/ads/imports?wait=20", files={"file": ("a.csv", rows)})
        assert job.status_code == 202
    wait_until(lambda: workspace.projects.status("ads").items == 300)
    entries = [
        json.loads(line.partition(" INFO ")[2]) for line in server.log.read_text().splitlines() if " INFO " in line
    ]
    assert {entry["address"] for entry in entries} == {"127.0.0.1"}
