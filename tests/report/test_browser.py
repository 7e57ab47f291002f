"""The page in headless Chromium, against the tables."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from pages import column, downloaded, rows, settled
from planted import GENE_SETS

import scsteer as ss

HOSTILE = [
    "</script><script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "=$data ${1} \\ ' \" <!-- &amp; α ?a=b#c/%",
    "__proto__",
]
VIRAL, PHONE = "defense response to virus", (390, 844)


@pytest.fixture(scope="module")
def blood(kang_fit):
    adata = kang_fit.copy()
    ss.tl.sweep(adata, VIRAL, [-2, 0, 2], groupby="cell_type")
    return adata


def every_view(results):
    keys = [f"result/{key}" for key in ss.get.results(results).index]
    return ["", "features", "feature/1", "methods", "gene/gene3", "term/beta programme", "search?q=gene3", *keys]


def test_the_first_screen_names_the_cells_and_each_finding(opened, results):
    page = opened(results, title="My cells")
    assert (page.title(), page.inner_text("h1")) == ("My cells", "My cells")
    assert f"plain ({(results.obs['cell_type'] == 'plain').sum()})" in page.inner_text("main")
    assert page.locator(".findings li").count() == len(ss.get.results(results))
    assert page.locator(".findings li").nth(2).bounding_box()["y"] < 700
    stable = ss.get.features(results).query("stable")["label"]
    assert set(page.locator("svg a > text.name").all_text_contents()) == set(stable)
    page.get_by_text("Removing").click()
    assert "(cell_type is plain)" in settled(page).inner_text("main")
    assert "0 removes it" in page.inner_text("main")


def test_a_report_of_features_alone_has_cards_with_cell_types(opened, planted_fit, feature):
    page, table = opened(planted_fit), ss.get.features(planted_fit)
    assert "Nothing has been steered" in page.inner_text("main")
    page.locator("svg a", has_text=table.loc[feature, "label"]).first.locator("text").first.click()
    card = settled(page).inner_text("#card")
    share = ss.get.activity(planted_fit, "cell_type").query("feature == @feature and group == 'plain'")["share"].item()
    assert table.loc[feature, "genes"].replace(",", " ") in card
    assert f"fires in {share:.0%}" in card
    page.locator("#features").get_by_role("link", name="Cells").click()
    assert sorted(map(int, column(page, "features", 4)), reverse=True) == list(map(int, column(page, "features", 4)))


def test_every_view_survives_a_reload_back_and_being_sent(opened, results):
    page = opened(results, "result/sweep")
    first = page.inner_text("main")
    page.select_option("select", "marked")
    settled(page).locator(".chips").get_by_role("link", name="-2").click()
    settled(page).locator("#genes-down").get_by_text("Next").click()
    settled(page).fill("#find", "gene3")
    page.keyboard.press("Enter")
    shown = settled(page).inner_text("main")
    assert "13–24 of" in shown
    page.reload()
    assert settled(page).inner_text("main") == shown
    assert opened(None, page.url.partition("#")[2]).inner_text("main") == shown
    for _ in range(4):
        page.go_back()
    assert settled(page).inner_text("main") == first
    assert opened(None, "methods").inner_text("h1") == "Methods"
    assert "no such view" in opened(None, "result/%E0").inner_text("h1")


def test_a_result_shows_the_tables_digits_and_says_what_is_cut(opened, results):
    page = opened(results, "result/sweep?alpha=-2&group=plain")
    genes = ss.get.genes(results, "sweep").query("alpha == -2 and group == 'plain' and effect < 0")[::-1]
    assert column(page, "genes-down") == genes["gene"].head(12).tolist()
    assert list(map(float, column(page, "genes-down", 1))) == [float(f"{e:.3g}") for e in genes["effect"].head(12)]
    assert f"1–12 of {len(genes)} genes" in page.inner_text("#genes-down")
    saved = pd.read_csv(downloaded(page, page.locator("#genes-down")))
    assert saved["Gene"].tolist() == genes["gene"].tolist()
    np.testing.assert_allclose(saved["Effect"], genes["effect"], rtol=1e-6)
    np.testing.assert_allclose(saved["Adj. p"], genes["pval_adj"], rtol=1e-3, atol=1e-300)
    assert "controls" not in page.inner_text("#genes-down")
    assert "run only at α = 2" in page.inner_text("main")

    chart = ElementTree.parse(downloaded(page, page.locator("figure").first)).getroot()
    lines = list(chart.iter("{http://www.w3.org/2000/svg}polyline"))
    assert len(lines) == 10
    assert all(line.get("stroke").startswith("rgb") and line.get("fill") == "none" for line in lines)


def test_a_number_is_rounded_once(opened, adata, feature):
    ss.tl.steer_feature(adata, feature, 2, n_controls=0, out=None)
    adata.uns["steered"]["genes"]["effect"] = 0.45649
    assert set(column(opened(adata, "result/steered"), "genes-up", 1)) == {"0.456"}


def test_any_gene_or_term_is_compared_across_groups_and_alphas(opened, results):
    page = opened(results, "result/sweep?find=GENE250")
    saved = pd.read_csv(downloaded(page, page.locator("#found-0"))).sort_values(["α", "Group"])
    np.testing.assert_allclose(saved["Effect"], ss.get.genes(results, "sweep", genes="gene250")["effect"], rtol=1e-6)
    page.fill("#find", "Bystander 7")
    page.keyboard.press("Enter")
    saved = pd.read_csv(downloaded(settled(page), page.locator("#found-0"))).sort_values(["α", "Group"])
    np.testing.assert_allclose(saved["Effect"], ss.get.term_effects(results, "bystander 7", "sweep")["effect"], 1e-4)
    assert "No gene or term" in opened(None, "result/sweep?find=nothing").inner_text("#lookup")
    assert opened(None, "gene/gene250").locator("[id^=result-]").count() == 6


def test_the_headline_agrees_with_its_groups_and_few_cells_show_their_effects(opened, blood):
    facts = ss.get.summary(blood, "sweep")
    few = facts["groups"].query("0 < n_reached < 10").index[0]
    page = opened(blood, f"result/sweep?group={few}")
    assert f"(p = {facts['pval_control']:.2g})" in page.inner_text(".lead")
    assert page.locator(".warning", has_text="too few cells").count() == 1
    assert "inert" not in page.inner_text("#groups")
    assert len(rows(page, "genes-up")) == 12
    shown = {row[0]: float(row[-1]) for row in rows(page, "groups") if row[-1]}
    assert shown == pytest.approx(facts["groups"]["pval_control"].dropna().to_dict())

    page = opened(None, "result/sweep")
    assert column(page, "terms-up")[0] == f"{VIRAL} (this result’s term)"
    assert "IFIT1" in page.inner_text("#terms-up tbody tr")


def test_search_goes_by_whole_names_and_says_why(opened, blood):
    page, table = opened(blood), ss.get.features(blood)
    genes = table["genes"].str.split(",").map(set)

    def found(query):
        page.fill("#search", query)
        return rows(page, "features")

    assert {label for label, why, _ in found("CD4") if "gene no." in why} == set(table["label"][genes >= {"CD4"}])
    assert {label for label, *_ in found("cd20")} == set(table["label"][genes >= {"MS4A1"}])
    assert all("MS4A1 (also called CD20)" in why for _, why, _ in found("CD20"))
    assert all("B cell" in why for _, why, _ in found("B-cell")) and found("B-cell")
    assert VIRAL in found("GO:0051607")[0][1]
    assert found("defence response to virus") == found("GO:0051607")
    assert found("MS4A1, CD79A")[0][1].count("gene no.") == 2
    assert found("7")[0][:2] == [table.loc[7, "label"], "its number"]
    assert not found("IFI") or all("IFI6" not in why for _, why, _ in found("IFI"))
    page.go_back()
    assert "Findings" in settled(page).inner_text("h2")


def test_the_new_verbs_have_their_views(opened, results, feature):
    page = opened(results, "result/ranked_features?condition=treated&group=plain")
    first = ss.get.ranked_features(results).query("group == 'plain'").iloc[0]
    label, _, auroc, _, explained = rows(page, "ranked")[0]
    assert (label, auroc, explained) == (first["label"], f"{first['auroc']:.2f}", f"{first['explained']:.0%}")
    page = opened(None, "result/off")
    moved = ss.get.transitions(results, "condition", "off", max_cells=200).query(
        "source == 'treated' and label == 'control'"
    )
    assert rows(page, "transitions-1")[0][:4] == [
        "treated",
        "control",
        *(f"{moved[w].item():.0%}" for w in ("before", "after")),
    ]
    assert "scsteer counts FILE --key off" in page.inner_text("main")
    assert "do not differ" in opened(None, "result/same").inner_text(".lead")
    assert (
        column(opened(None, "result/screen"), "screen-up")[0] == ss.get.features(results, key="screen")["label"].iloc[0]
    )


def test_every_view_fits_a_phone_and_has_a_dark_form(opened, results):
    page = opened(results, screen=PHONE, scheme="dark")
    scale = "text => Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)"
    smallest = f"12 * Math.min(1, ...[...document.querySelectorAll('svg text')].map({scale}))"
    for view in every_view(results):
        page.evaluate("view => { location.hash = view }", view)
        assert "no such view" not in settled(page).inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0], view
        assert page.evaluate(smallest) >= 11.9
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 27)"


@pytest.mark.parametrize("screen", [PHONE, (1400, 700)])
def test_a_card_opens_in_view(opened, blood, screen):
    page = opened(blood, "features", screen)
    page.locator("#features tbody tr").last.get_by_role("link").click()
    assert 0 <= settled(page).locator("#card h2").bounding_box()["y"] < 300
    assert page.inner_text("#card h2") == ss.get.features(blood).loc[19, "label"]


def test_the_studys_size_pages_and_searches(opened, large):
    page = opened(large, "features")
    page.locator("#features").get_by_text("Next").click()
    assert column(page, "features")[0] == "20"
    assert column(opened(None, "feature/5119"), "features")[-1] == "5119"
    assert len(rows(opened(None, "result/sweep?alpha=5&group=11"), "genes-up")) == 12


def test_a_large_result_shows_the_same_digits(opened, results, monkeypatch):
    exact = rows(opened(results, "result/sweep"), "genes-up")
    monkeypatch.setattr("scsteer._report._results._EXACT_VALUES", 10)
    monkeypatch.setattr("scsteer._report._tables._LONG", 3000)
    page = opened(results, "result/sweep")
    assert rows(page, "genes-up") == exact
    assert "only the digits that are shown" in page.inner_text("main")


def test_labels_stay_text(opened, adata, feature):
    adata.obs[HOSTILE[0]] = np.resize(HOSTILE, adata.n_obs)
    ss.tl.annotate_features(adata, gene_sets={HOSTILE[1]: GENE_SETS["alpha programme"], HOSTILE[3]: ["gene1", "gene2"]})
    ss.tl.sweep(adata, feature, [0, 2], groupby=HOSTILE[0], key_added="a b?c#d", n_controls=9)
    page = opened(adata, title=HOSTILE[0])
    assert page.inner_text("h1") == HOSTILE[0]
    page.locator(".findings a").click()
    assert sorted(column(page, "groups")) == sorted(HOSTILE)
    for group in HOSTILE:
        settled(page).select_option("select", group)
        assert settled(page).inner_text("#groups .chosen td") == group
        assert column(page, "terms-up")[0].startswith(HOSTILE[1])
    assert f"'{HOSTILE[2]}" in pd.read_csv(downloaded(page, page.locator("#groups")))["Group"].tolist()
    assert page.title() != "run"
    assert not page.locator("img").count()


def test_firefox_shows_what_chromium_does(opened, results, tmp_path):
    marionette = pytest.importorskip("marionette_driver.marionette", reason="it needs marionette_driver")
    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("it needs firefox on PATH")
    page, ready = opened(results), "return document.body?.dataset.ready === location.hash"
    text = "[...document.querySelectorAll('main :is(h1, p, td)')].map(node => node.textContent)"
    firefox = marionette.Marionette(bin=program, headless=True, port=0, gecko_log=str(tmp_path / "firefox.log"))
    try:
        firefox.start_session()
        firefox.set_window_rect(width=1400, height=900)
        for view in every_view(results):
            page.evaluate("view => { location.hash = view }", view)
            firefox.navigate(settled(page).url)
            pytest.importorskip("marionette_driver").Wait(firefox).until(lambda _: firefox.execute_script(ready))
            assert firefox.execute_script(f"return {text}") == page.evaluate(text), view
    finally:
        firefox.quit(in_app=False)
        firefox.cleanup()
