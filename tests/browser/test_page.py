"""How the page behaves: keyboard, live refresh, polling, themes and phone width."""

from playwright.sync_api import expect

from tests.browser.jobs import YEARLY

HIDE = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
COUNT_FETCHES = """
    window.fetches = 0;
    const real = fetch;
    window.fetch = (...given) => (window.fetches++, real(...given));
"""


def test_job_is_found_paused_and_opened_by_keyboard(page, scheduler):
    scheduler.add_job("keyboard-job", "echo", YEARLY)
    page.goto("/")
    expect(page.get_by_role("link", name="herd-a")).to_be_visible()
    page.keyboard.type("/BOARD")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_be_focused()

    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("maintenance\n")
    expect(page.get_by_role("button", name="Resume keyboard-job")).to_be_focused()

    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Why it isn't running")).to_contain_text("maintenance")


def test_refresh_keeps_focus_and_selection(page, scheduler, dial):
    dial.write_text("10")
    page.goto(f"/#/runs/{scheduler.enqueue('import_orders', [str(dial)]).id}")
    page.get_by_text("row 10").select_text()
    cancel = page.get_by_role("button", name="Cancel")
    cancel.focus()

    dial.write_text("60")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.6")
    expect(cancel).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "row 10"

    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_text("row 60")).to_be_visible()


def test_hidden_tab_asks_for_nothing_and_catches_up_when_shown(page, scheduler):
    page.clock.install()
    page.add_init_script(COUNT_FETCHES)
    page.goto("/#/?search=late")
    expect(page.get_by_text("No job matches")).to_be_visible()
    expect(page.get_by_text("Last tick")).to_be_visible()

    page.evaluate(HIDE, True)
    before = page.evaluate("fetches")
    page.clock.fast_forward("10:00")
    assert page.evaluate("fetches") == before

    scheduler.add_job("latecomer", "echo", YEARLY)
    page.evaluate(HIDE, False)
    expect(page.get_by_role("link", name="latecomer")).to_be_visible()


def test_lost_server_is_announced_until_it_is_back(page):
    page.clock.install()
    page.goto("/")
    expect(page.get_by_role("link", name="herd-a")).to_be_visible()
    page.route("**/api/**", lambda route: route.abort())
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(page.get_by_role("link", name="herd-a")).to_be_visible()
    page.unroute("**/api/**")
    page.clock.fast_forward("01:00")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(245, 246, 248)", "rgb(15, 18, 24)"
    page.emulate_media(color_scheme="dark")
    page.goto("/")
    expect(page.locator("html")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Dark theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", light)


def test_no_page_overflows_a_phone(page, scheduler, dial):
    name = "a" * 128
    scheduler.add_job(name, "import_orders", "0 9 * * *", args=[str(dial / ("b" * 200))])
    run = scheduler.wait(scheduler.trigger(name).id, timeout=30)
    page.set_viewport_size({"width": 360, "height": 740})
    titles = {address: address.title() for address in ("jobs", "runs", "timeline", "locks")}
    titles |= {f"jobs/{name}": name, f"runs/{run.id}": run.id}
    with scheduler.lock(name):
        for address, title in titles.items():
            page.goto(f"/#/{address}")
            expect(page).to_have_title(f"{title} · Tickwork")
            expect(page.locator("main .card").first).to_be_visible()
            expect(page.locator("main")).to_contain_text(name)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    scheduler.remove_job(name)
