"""What an operator does in the dashboard."""

import re

from playwright.sync_api import expect

from tests.browser.jobs import MARKUP, YEARLY


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_failed_run_is_found_from_the_job_list_and_retried_with_a_moving_progress_bar(page, scheduler, dial):
    scheduler.add_job("orders", "import_orders", YEARLY, args=[str(dial)])
    failed = scheduler.wait(scheduler.trigger("orders").id, timeout=30)

    page.goto("/")
    row = page.get_by_role("row").filter(has_text="import_orders")
    expect(row.get_by_role("img")).to_have_accessible_name("Last 1 run, 1 failed")
    row.get_by_role("link", name="failed", exact=True).click()
    expect(page.get_by_label("Traceback of attempt 1")).to_contain_text(f"RuntimeError: no orders in {MARKUP}")
    expect(page.get_by_label("Log lines")).to_contain_text(f"opening {MARKUP}")
    expect(page.locator("main img, main b")).to_have_count(0)

    dial.write_text("20")
    press(page, "Retry")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.2")
    assert failed.id not in page.locator("main").inner_text()
    dial.write_text("70")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.7")
    dial.write_text("100")
    expect(page.get_by_label("result")).to_contain_text('"last_id": 18446744073709551617')

    page.get_by_role("link", name="orders", exact=True).click()
    expect(page.get_by_role("img", name=re.compile("Last 2 runs: median")).locator("a")).to_have_count(2)
    page.get_by_role("link", name="Failures").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text(MARKUP)


def test_job_page_says_why_it_is_paused_and_triggers_it_all_the_same(page, scheduler):
    page.goto("/")
    page.get_by_role("link", name="日報").click()
    expect(page.get_by_role("heading", name="日報")).to_be_visible()
    press(page, "Pause 日報")
    page.get_by_label("Reason").fill(MARKUP)
    press(page.get_by_role("dialog"), "Pause")
    expect(page.get_by_label("Why it isn't running")).to_contain_text(MARKUP)

    page.get_by_role("button", name="Trigger").dblclick()
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    assert len(list(scheduler.runs("日報"))) == 1

    page.go_back()
    press(page, "Resume 日報")
    expect(page.locator(".heading .badge")).to_have_text("active")


def test_held_lock_leads_to_its_run_which_is_cancelled(page, scheduler, dial):
    dial.write_text("10")
    run = scheduler.enqueue("reconcile", [str(dial)])
    page.goto(f"/#/runs/{run.id}")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.get_by_role("link", name="ledger/eu <i>").click()
    page.get_by_role("row").filter(has_text="ledger/eu <i>").get_by_role("link", name=run.id).click()

    press(page, "Cancel")
    press(page, "Go back")
    assert not scheduler.get_run(run.id).cancelling
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect(page.locator(".heading .badge")).to_have_text("cancelled")


def test_backfill_is_started_from_the_job_page(page):
    page.goto("/#/jobs/herd-c")
    press(page, "Backfill herd-c")
    page.get_by_label("From").fill("2024-05-01T00:00")
    page.get_by_label("Until").fill("2024-05-03T00:00")
    press(page.get_by_role("dialog"), "Backfill")
    expect(page.locator("tbody a")).to_have_text(["2 May 2024, 09:00:00 UTC", "1 May 2024, 09:00:00 UTC"])


def test_timeline_shows_a_herd_and_costs_the_first_page_nothing(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto("/")
    expect(page.get_by_role("link", name="herd-a")).to_be_visible()
    assert not [url for url in asked if "api/timeline" in url]
    page.get_by_role("link", name="Timeline").click()
    expect(page.get_by_role("row").filter(has_text="3 runs")).to_contain_text(re.compile("09:00:00.*herd-a, herd-b"))


def test_timeline_says_when_it_has_not_read_every_job_and_reads_them_when_asked(page, scheduler):
    names = [f"noon-{number}" for number in range(6)]
    scheduler.add_jobs({"name": name, "task": "echo", "schedule": "0 12 * * *"} for name in names)
    page.route("**/api/timeline", lambda route: route.continue_(url=f"{route.request.url}?limit=1"))
    page.goto("/#/timeline")
    expect(page.get_by_text("there are more runs than shown")).to_be_visible()
    expect(page.locator(".bars > div").last).to_have_class("partial")
    press(page, "Read up to 200,000")
    expect(page.get_by_role("cell", name="6 runs", exact=True)).to_be_visible()
    expect(page.locator(".partial, main .note")).to_have_count(0)


def test_mistakes_and_refusals_are_shown_with_their_cause(page, scheduler):
    page.goto("/#/jobs/herd-aa")
    expect(page.locator("main")).to_contain_text("Did you mean 'herd-a'?")

    scheduler.add_job("fleeting", "echo", YEARLY)
    page.goto("/#/?search=fleet")
    trigger = page.get_by_role("button", name="Trigger fleeting")
    expect(trigger).to_be_visible()
    scheduler.remove_job("fleeting")
    trigger.click()
    expect(page.locator("#toast")).to_contain_text("No job is named 'fleeting'")


def test_halt_shows_at_the_top_and_holds_a_triggered_run_until_it_is_ended(page):
    page.goto("/")
    health = page.get_by_label("Health")
    press(health, "Halt")
    press(page.get_by_role("dialog"), "Halt")
    expect(health.get_by_role("status")).to_have_text("Halted")
    press(page, "Trigger herd-b")
    strip = page.get_by_role("row").filter(has_text="herd-b").get_by_role("img")
    expect(strip).to_have_accessible_name("Last 1 run, 1 queued")
    press(health, "Unhalt")
    expect(health.get_by_role("status")).to_have_text("Healthy")
