"""An audit's report in real browsers: Chromium and Firefox from PATH, or those that CHROMIUM and FIREFOX name."""

import contextlib
import json
import os
import shlex
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from ec_jax import cli, config_files
from ec_jax.data import tables
from ec_jax.data.task import prepare_task
from tests import audits, photos, toy
from tests.audits import NAMES, X, Y
from tests.stored.archives import extract_archive

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
FIREFOX = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"), pytest.mark.usefixtures("default_allocator")]


@contextlib.contextmanager
def open_new_page(browser):
    """Yields a page in a new browser context, and asserts that it had no errors, dialogs or network requests."""
    context = browser.new_context()
    errors = []
    context.set_default_timeout(20_000)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: request.url.startswith("http") and errors.append(request.url))
    yield context.new_page()
    context.close()
    assert errors == []


@pytest.fixture(scope="module")
def browser():
    flags = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{flag}" for flag in flags])


@pytest.fixture(scope="module")
def page(browser):
    with open_new_page(browser) as page:
        yield page


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """One model for all tests, so that the images are embedded once and then come from the cache."""
    return audits.save_dino_model(tmp_path_factory.mktemp("backbone") / "dino")


def open_report(page, directory):
    page.goto("about:blank")
    page.goto((directory / "report.html").as_uri())
    page.wait_for_selector("nav")
    return page


def open_tab(page, name):
    page.evaluate("scrollTo(0, 0)")
    page.click(f"a[href^='#{name}']")
    page.wait_for_selector(f"#tab-{name}")


def download_file(page, button, path):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path)
    return path


def export_labels(page, path):
    open_tab(page, "export")
    return download_file(page, "#save-labels", path)


def test_report_keeps_decisions_across_reload_second_tab_and_new_audit(page, browser, tmp_path):
    features, labels, _ = toy.make_clusters(500, 3, width=6, spread=0.3, noise=0.25)
    frame = pd.DataFrame(features).add_prefix("x").assign(label=NAMES[labels])
    table = tmp_path / "a.csv"
    directory = tmp_path / "out"
    frame[1:].to_csv(table, index=False)
    rows = audits.run_audit_command(table, directory, "--sample=5")
    other_tab = open_report(page.context.new_page(), directory)
    open_report(page, directory).keyboard.type("21x2" * 25)
    expect(page.locator("#answered")).to_be_in_viewport()
    page.reload()
    for tab in page, other_tab:
        expect(tab.locator("#reviewed")).to_have_text("100")
    before = pd.read_csv(export_labels(other_tab, tmp_path / "before.csv"))
    other_tab.close()
    assert before.status.value_counts().to_dict() == {"unreviewed": 399, "changed": 50, "kept": 25}
    assert before.set_index("id").label[int(rows[0]["id"])] == rows[0]["suggested_label"]

    frame.to_csv(table, index=False)  # Every id changes, since the ids are row numbers.
    audits.run_audit_command(table, directory, "--sample=9")
    after = pd.read_csv(export_labels(open_report(page, directory), tmp_path / "after.csv"))[1:]
    assert (after.id - 1).tolist() == before.id.tolist()
    assert after[["label", "status"]].to_numpy().tolist() == before[["label", "status"]].to_numpy().tolist()

    review = download_file(page, "#save-review", tmp_path / "review.json")
    with open_new_page(browser) as other_page:
        open_report(other_page, directory).set_input_files("#review-file", table)
        expect(other_page.locator("#notice")).to_contain_text("not a review")
        other_page.set_input_files("#review-file", review)
        expect(other_page.locator("#reviewed")).to_have_text("100")


def test_report_handles_clicks_label_picker_and_filters(page, tmp_path):
    names = np.array(["deer", "dog", "frog"])
    frame = pd.DataFrame(X).add_prefix("x").assign(label=names[Y])
    frame.to_csv(tmp_path / "a.csv", index=False)
    rows = audits.run_audit_command(tmp_path / "a.csv", tmp_path / "out")
    suspects = [row for row in rows if row["flagged"] == "true"]
    cards = open_report(page, tmp_path / "out").locator("#suspects-cards .card")
    reviewed = page.locator("#reviewed")
    expect(cards).to_have_count(len(suspects))
    assert float(cards.first.locator("dd").first.inner_text()) == pytest.approx(X[int(rows[0]["id"]), 0])
    cards.first.get_by_role("button", name="suggested").dblclick()
    cards.first.get_by_role("button", name="suggested").click()
    expect(reviewed).to_have_text("1")
    cards.nth(1).get_by_role("button", name="Other").focus()
    page.keyboard.type("dog\n")
    expect(cards.nth(1).locator("[aria-pressed=true]")).to_contain_text("dog")
    page.keyboard.type("zz")
    expect(reviewed).to_have_text("0")
    page.click("text=Read on past the flagged rows")
    expect(cards.nth(len(suspects))).to_contain_text(f"id {rows[len(suspects)]['id']}")

    open_tab(page, "confusions")
    matrix_cell = page.locator("#matrix button:enabled").first
    size = int(matrix_cell.inner_text())
    matrix_cell.click()
    expect(cards).to_have_count(size)
    page.keyboard.press("a")
    expect(reviewed).to_have_text(str(size))
    open_tab(page, "export")
    page.go_back()
    page.reload()
    expect(cards).to_have_count(size)
    page.click("#clear-filters")
    expect(cards).to_have_count(len(suspects))


def test_sample_tab_records_one_verdict_per_key_for_visible_card_only(page, tmp_path, monkeypatch):
    directory = tmp_path / "my audit"
    audits.run_audit_command(audits.write_csv(tmp_path / "a.csv", audits.make_table_rows()), directory, "--sample=40")
    open_tab(open_report(page, directory), "check")
    page.locator("#check-cards .card").first.scroll_into_view_if_needed()
    for _ in range(5):
        page.keyboard.down("w")
    page.keyboard.up("w")
    page.evaluate("scrollTo(0, 1e6)")
    page.keyboard.press("r")
    expect(page.locator("#answered")).to_contain_text("1 of 40")
    expect(page.locator("#check-cards .current")).to_be_in_viewport()
    page.keyboard.type("ru")
    expect(page.locator("#answered")).to_have_text("3 of 40 answered, 2 wrong or unsure")
    download_file(page, "#save-answers", tmp_path / "Downloads/answers.csv")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cli.main(shlex.split(page.inner_text("#verify-command"))[1:]) == 0
    result = json.loads((directory / "verification.json").read_text())
    assert result["num_answered"] == 2
    assert result["num_wrong"] == 1
    assert len(pd.read_csv(export_labels(page, tmp_path / "cleaned.csv"))) == 120
    expect(page.locator("#uncorrected-warning")).to_contain_text(": 1.")


def test_report_export_and_clean_command_write_identical_bytes(page, tmp_path):
    header, *body = audits.make_table_rows(label=["", "", *NAMES[Y[2:]]], **{"<i>label": Y})
    duplicates = [[f"é\n{i}", NAMES[i % 2], *body[5 + i // 4][2:]] for i in range(8)]
    table = audits.write_csv(tmp_path / "a.csv", [header, *body, *duplicates])
    directory = tmp_path / "out"
    audits.write_csv(tmp_path / "test.csv", [header, *body[20:23]])
    rows = audits.run_audit_command(table.rename(tmp_path / "train.csv"), directory)
    expect(open_report(page, directory).locator("#unlabelled b")).to_have_text("2")
    expect(page.locator("#evidence li")).to_contain_text("<i>label is left out")
    page.keyboard.type("21x")
    for tab, keys in ("duplicates", "1"), ("leaks", "1"), ("check", "rww"):
        open_tab(page, tab)
        page.locator(f"#{tab}-cards .card").first.scroll_into_view_if_needed()
        page.keyboard.type(keys)
    download_file(page, "#save-review", directory / "review (1).json")
    open_tab(page, "export")
    sizes = []
    for boxes in [], ["[value=suggest]", "#fill", "[value=duplicates]"], ["[value=drop]", "[value=leaks]"]:
        for box in boxes:
            page.check(box)
        page.reload()
        path = download_file(page, "#save-labels", tmp_path / "page.csv")
        assert cli.main([*shlex.split(page.inner_text("#clean-command"))[1:], f"--out={tmp_path}/command.csv"]) == 0
        assert path.read_bytes() == (tmp_path / "command.csv").read_bytes()
        cleaned = tables.read_table(path, ["label"], ["id"])
        suggested = [row["suggested_label"].lstrip("'") for row in rows[-2:]]
        assert cleaned.get_strings("label")[:2].tolist() == (suggested if boxes else ["", ""])
        expect(page.locator("#counts td").nth(1)).to_have_text(str(len(cleaned.frame)))
        sizes.append(len(cleaned.frame))
    assert 127 == sizes[0] > sizes[1] > sizes[2]
    assert not pd.read_csv(path).label.str.startswith("=").any()


@pytest.mark.parametrize("use_file_list", [False, True])
def test_image_report_fits_phone_viewport_and_training_reads_its_export(page, backbone, tmp_path, use_file_list):
    source = root = audits.make_image_dataset(tmp_path / "photos")
    photos.write_image(root / "green/green_copy.jpg", (root / "green/green_00.jpg").read_bytes())
    if use_file_list:
        rows = [[f"p{i}", path.relative_to(root), path.parent.name] for i, path in enumerate(sorted(root.glob("*/*")))]
        source = audits.write_csv(root / "list.csv", [["id", "file", "label"], *rows])
    audits.run_audit_command(source, tmp_path / "out", *backbone)
    page.set_viewport_size({"width": 390, "height": 800})
    image = open_report(page, tmp_path / "out").locator("#suspects-cards img").first
    expect(image).to_have_js_property("naturalWidth", 40)
    image.click()
    expect(page.locator("#viewer h2")).to_have_text(["Typical of red", "Typical of blue"])
    page.keyboard.type("2e")
    for tab in "suspects", "confusions", "duplicates", "outliers", "check", "export":
        open_tab(page, tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    path = download_file(page, "#save-labels", tmp_path / "cleaned_labels.csv")
    page.set_viewport_size({"width": 1280, "height": 720})
    suggested_options = page.inner_text("#train-options").replace(path.name, str(path)).split()
    for options in suggested_options, [f"--config.data.labels={path}"]:
        task = prepare_task(config_files.load_config("image_folder", [f"--config.data.path={root}", *options]))
        names = zip(task.train.ids, task.train.labels, strict=True)
        assert sum(f"/{task.class_names[k]}_" in name for name, k in names) == 61


def test_report_imports_browser_storage_of_format_1(page, tmp_path):
    extract_archive(1, tmp_path)
    cards = open_report(page, tmp_path / "audit").locator("#suspect-cards .card")
    cards.nth(0).get_by_role("button", name="suggested").click()
    cards.nth(1).get_by_role("button", name="Remove").click()
    for _ in range(2):
        audits.run_audit_command(tmp_path / "table.csv", tmp_path / "audit", "--sample=20")
    cleaned = pd.read_csv(
        export_labels(open_report(page, tmp_path / "audit"), tmp_path / "cleaned.csv"), index_col="id"
    )
    assert cleaned.label[72] == "dog"
    assert cleaned.status[72] == "changed"
    assert 74 not in cleaned.index


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox")
def test_report_export_in_firefox_matches_clean_command(tmp_path):
    driver = pytest.importorskip("marionette_driver", exc_type=ImportError)
    audits.run_audit_command(audits.write_csv(tmp_path / "a.csv", audits.make_table_rows()), tmp_path / "out")
    prefs = {"network.dns.disabled": True, "browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    firefox = driver.marionette.Marionette(
        bin=FIREFOX, port=port, headless=True, prefs=prefs, gecko_log=str(tmp_path / "firefox.log")
    )

    def wait_until_visible(selector):
        element = firefox.find_element("css selector", selector)
        return driver.Wait(firefox, 20).until(lambda _: element.is_displayed() and element)

    try:
        firefox.start_session()
        firefox.navigate((tmp_path / "out/report.html").as_uri())
        wait_until_visible("nav")
        firefox.actions.sequence("key", "keyboard").send_keys("e21x2z").perform()
        firefox.refresh()
        wait_until_visible("#save-review").click()
        wait_until_visible("a[href='#export']").click()
        wait_until_visible("#save-labels").click()
        path = tmp_path / "cleaned_labels.csv"
        driver.Wait(firefox, 20).until(lambda _: path.exists() and path.stat().st_size)
    finally:
        firefox.cleanup()
    (review,) = tmp_path.glob("review-*.json")
    assert cli.main(["clean", str(tmp_path / "out"), str(review), f"--out={tmp_path}/command.csv"]) == 0
    assert path.read_bytes() == (tmp_path / "command.csv").read_bytes()
    assert pd.read_csv(path).status.value_counts().to_dict() == {"unreviewed": 117, "changed": 1, "kept": 1}
