"""The examples give what the demo's data holds."""

import shutil
import sqlite3
import sys
from pathlib import Path

from harness import browser, servers, weir
from playwright.sync_api import expect

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_clients(demo):
    totals = "SELECT country, sum(quantity) FROM orders o JOIN customers c ON c.id = customer_id GROUP BY 1 ORDER BY 1"
    shop = sqlite3.connect(demo / "shop.db")
    [(kitchen,)] = shop.execute("SELECT count(*) FROM orders WHERE quantity >= 3 AND product_id <= 2")
    with weir.serve(demo) as server:
        frames = servers.run(sys.executable, EXAMPLES / "clients/frames.py", f"grpc://{server.flight}")
        assert [str(kitchen) in line for line in frames.splitlines() if "Kitchen" in line] == [True, True]
        printed = servers.run("node", EXAMPLES / "clients/arrow.js", f"http://{server.http}")
        assert printed.splitlines() == [f"{country} {total}" for country, total in shop.execute(totals)]
        theirs, ours, one = servers.run(
            sys.executable, EXAMPLES / "clients/serve_model.py", f"http://{server.http}"
        ).splitlines()
        assert int(theirs.split()[-1]) == int(ours.split()[-1]) > 0
        assert one == "One order: [{'target': 1}]"


def test_the_dashboard_shows_its_tenant_alone(demo, monkeypatch):
    shutil.copytree(EXAMPLES / "dashboard", demo, dirs_exist_ok=True)
    monkeypatch.setenv("WEIR_SECRET", "a secret that only this test knows")
    port = servers.free_port()
    site = [sys.executable, "-m", "http.server", port, "--bind", "127.0.0.1", "--directory", demo / "site"]
    with (
        weir.serve(demo, env={"WEIR_CORS__ORIGINS": f"http://127.0.0.1:{port}"}) as server,
        servers.daemon(site, demo / "site.log", lambda: servers.accepts(port)),
        browser.page() as page,
    ):
        script = demo / "site/dashboard.js"
        script.write_text(script.read_text().replace("localhost:8080", server.http))
        for country in ["DE", "US"]:
            token = servers.run(
                weir.binary(), "token", "--project", demo, "--role", "tenant", "--claim", f"country={country}"
            )
            page.goto(f"http://127.0.0.1:{port}/?{country}#token={token.strip()}")
            expect(page.locator("#top_customers tr")).to_contain_text([f"({country})"] * 5)
            expect(page.locator("#revenue tr")).to_have_count(4)
