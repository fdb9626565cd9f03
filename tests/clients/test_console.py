"""The console, in Chromium. With WEIR_TEST_SCREENSHOTS, pictures of it go to that folder."""

import json
import os

import openpyxl
import pytest
import requests
from harness import browser, servers, weir
from playwright.sync_api import expect

REVENUE = """SELECT p.category, count(*) AS orders, sum(o.quantity * p.price) AS revenue
FROM shop.orders o                           -- SQLite
JOIN lake.products p ON p.id = o.product_id  -- Parquet
WHERE o.ordered >= $since
GROUP BY 1
ORDER BY revenue DESC"""
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with browser.page() as opened:
        yield opened


@pytest.fixture
def console(demo, page):
    with weir.serve(demo) as server:
        page.goto(f"http://{server.http}")
        yield server


def run(page, text, status=" in "):
    page.fill("#text", text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#status")).to_contain_text(status)


def picture(page, name):
    if folder := os.environ.get("WEIR_TEST_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def test_from_a_table_to_a_chart_a_plan_and_a_download(console, page):
    page.get_by_text("Show its first rows").first.wait_for(state="attached")
    expect(page.locator("#catalog")).to_contain_text("quantity")
    page.locator("summary", has_text="products").click()
    page.locator("details[open] details[open]").get_by_text("Show its first rows").click()
    expect(page.locator("#grid")).to_contain_text("Kettle")

    page.fill("#text", REVENUE)
    page.get_by_label("Value of since").fill("2025-06-01")
    run(page, REVENUE, "4 rows")
    picture(page, "rows")
    page.get_by_role("tab", name="Rows").press("ArrowRight")
    expect(page.locator("#chart rect")).to_have_count(4)
    picture(page, "bars")
    for kind, shape, count in [("line", "polyline", 1), ("scatter", "circle", 4)]:
        page.get_by_label("Kind of chart").select_option(kind)
        expect(page.locator(f"#chart {shape}")).to_have_count(count)
    page.get_by_role("tab", name="Plan").click()
    expect(page.locator("#plan .source")).to_contain_text("in sqlite")
    expect(page.locator("#plan")).to_contain_text("Hash Join")
    page.click("#theme")
    expect(page.locator("html")).to_have_css("background-color", "rgb(20, 24, 29)")
    picture(page, "plan")

    page.click("#curl")
    copied = json.loads(servers.run("bash", "-c", page.evaluate("navigator.clipboard.readText()")))["data"]
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), "rb") as file:
        assert [row[0] for row in openpyxl.load_workbook(file).active.values] == [
            "category",
            *(row["category"] for row in copied),
        ]


def test_the_editor_completes_and_underlines_in_each_language(console, page):
    expect(page.locator("#catalog")).to_contain_text("quantity")
    page.locator("#text").press_sequentially("SELECT quant")
    page.keyboard.press("Tab")
    page.locator("#text").press_sequentially(" FROM shop.ord")
    page.keyboard.press("Tab")
    expect(page.locator("#text")).to_have_value("SELECT quantity FROM shop.orders")
    expect(page.locator("#painted .keyword")).to_have_text(["SELECT", "FROM"])
    run(page, "SELECT '🙂',\n  '🙂', nme FROM shop.customers", "did you mean name?")
    expect(page.locator(".mistake")).to_have_text("nme")
    page.select_option("#language", "comprehension")
    run(page, "{select p.name: p.id for p in lake.products where p.id < 3}", "2 rows")
    run(page, "[x for x in nothing]", "NameError")
    expect(page.locator(".mistake")).to_have_text("nothing")
    page.select_option("#language", "mql")
    run(page, "@shop(SELECT count(*) FROM customers)", "1 row")
    expect(page.get_by_role("cell")).to_have_text("500")


def test_the_grid_holds_few_elements_and_no_markup(console, page):
    run(page, f"""SELECT value, '{MARKUP}' AS "{MARKUP}", NULL FROM range(100000) ORDER BY 1""", "100,000 rows")
    page.locator("#grid").press("End")
    expect(page.locator("#grid [role=row]").last).to_contain_text(f"99999{MARKUP}NULL")
    assert page.locator("#grid [role=row]").count() < 40
    for tab in ["Chart", "Plan", "Activity"]:
        page.get_by_role("tab", name=tab).click()
    expect(page.locator("#activity")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0


def test_the_pages_show_outputs_models_and_queries_to_cancel(demo, console, page):
    (demo / "queries").mkdir()
    (demo / "queries/daily.mql").write_text(
        "@output(weir.daily, DROP) SELECT ordered, count(*) AS n FROM shop.orders GROUP BY 1"
    )
    (demo / "queries/busiest.mql").write_text("@output(weir.busiest, DROP) SELECT max(n) AS n FROM @daily.mql")
    assert requests.post(f"http://{console.http}/v1/refresh", json={"file": "busiest.mql"}).ok
    console.rest(
        "CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'quantity') "
        "AS (SELECT product_id, quantity FROM shop.orders LIMIT 50)"
    )
    page.get_by_role("tab", name="Materialisations").click()
    expect(page.locator("#outputs .card")).to_contain_text(["501 rows", "1 row"])
    expect(page.locator("#outputs .edge")).to_have_count(1)
    picture(page, "outputs")
    page.get_by_role("tab", name="Models").click()
    expect(page.locator("#models")).to_contain_text("product_id")

    page.get_by_role("tab", name="Query").click()
    run(page, "SELECT sum(value % 7) FROM range(1000000000000)", "Running")
    page.get_by_role("tab", name="Activity").click()
    page.locator("#activity").get_by_role("button", name="Cancel").click()
    expect(page.locator("#activity .cancelled")).to_have_count(1)
    picture(page, "activity")


def test_a_token_signs_in(demo, page):
    (demo / "weir.toml").write_text(
        "[auth]\nsecret = 'a secret that only this test knows'\n[roles.viewer]\nread = ['lake.*']"
    )
    token = servers.run(weir.binary(), "token", "--project", demo, "--role", "viewer").strip()
    with weir.serve(demo) as server:
        page.goto(f"http://{server.http}")
        page.fill("#token", token)
        page.keyboard.press("Enter")
        expect(page.locator("#catalog")).to_contain_text("products")
        expect(page.locator("#catalog")).not_to_contain_text("orders")
        page.click("#curl")
        assert "$WEIR_TOKEN" in page.evaluate("navigator.clipboard.readText()")
