"""The page in headless Chromium, against the tables."""

import numpy as np
import pytest
from planted import GENE_SETS

import scsteer as ss

HOSTILE = [
    "</script><script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "$data ${1} \\ ' \" <!-- &amp; α",
    "__proto__",
]


def column(place, number):
    return place.locator(f"tbody tr td:nth-child({number})").all_text_contents()


def listed(page):
    return [int(text) for text in column(page.locator("#feature-table"), 1)]


def section(page, adata, key):
    return page.locator(f"#result-{ss.get.results(adata).index.get_loc(key)}")


def test_searching_sorting_and_cards_work_with_features_alone(opened, planted_fit, feature):
    page, table = opened(planted_fit), ss.get.features(planted_fit)
    assert "Nothing has been steered" in page.inner_text("#overview")
    assert page.inner_text("#count").endswith(f"of {len(table)}")

    page.fill("#search", "Alpha Prog")
    enriched = ss.get.feature_terms(planted_fit).query("term == 'alpha programme'")
    assert listed(page) == enriched.sort_values("pval_adj", kind="stable")["feature"].tolist()[:20]

    page.fill("#search", "gene3")
    ranks = table["genes"].str.split(",").map(lambda genes: genes.index("gene3") if "gene3" in genes else None).dropna()
    assert listed(page) == ranks.sort_values(kind="stable").index.tolist()[:20]

    page.fill("#search", "no such thing")
    assert (listed(page), page.inner_text("#count")) == ([], "No feature matches")

    page.fill("#search", str(feature))
    assert listed(page) == [feature]
    assert table.loc[feature, "genes"].replace(",", ", ") in page.inner_text("#card")

    page.fill("#search", "")
    sizes = table["n_cells"].sort_values().tolist()
    page.click("#feature-table th:has-text('Cells') button")
    assert table.loc[listed(page), "n_cells"].tolist() == sizes[::-1][:20]
    page.click("#feature-table th:has-text('Cells') button")
    assert table.loc[listed(page), "n_cells"].tolist() == sizes[:20]
    page.click("#feature-table tbody tr:nth-child(2)")
    chosen = listed(page)[1]
    assert page.inner_text("#card h3").split(":")[0] == f"Feature {chosen} ({table.loc[chosen, 'label']})"


def test_the_slider_and_the_groups_update_genes_and_terms(opened, results):
    sweep, facts = section(opened(results), results, "sweep"), ss.get.summary(results, "sweep")
    genes, terms = ss.get.genes(results, "sweep"), ss.get.terms(results, "sweep", distinct=True)
    assert sweep.locator("output").inner_text() == "α = 2"
    for group in ("marked", "plain"):
        sweep.locator("select").select_option(label=group)
        for step, alpha in enumerate(facts["alphas"]):
            sweep.locator("input[type=range]").fill(str(step))
            here, enriched = (table[(table["alpha"] == alpha) & (table["group"] == group)] for table in (genes, terms))
            for side, sign in (("up", 1), ("down", -1)):
                moved = here[here["significant"] & (sign * here["effect"] > 0)][::sign]
                assert column(sweep.locator(f".genes-{side}"), 1) == moved["gene"].tolist()[:12]
                effects = [float(text) for text in column(sweep.locator(f".genes-{side}"), 2)]
                assert effects == pytest.approx(moved["effect"].tolist()[:12], rel=0.006)
                found = enriched.loc[enriched["direction"] == side, "term"].tolist()
                assert column(sweep.locator(f".terms-{side}"), 1) == found[:10]
            assert bool(sweep.locator(".range").inner_text()) == (alpha not in facts["usable_alphas"])
            assert bool(sweep.locator(".control").count()) == (alpha == 2)
    sweep.locator("input[type=range]").press("Home")
    assert column(sweep.locator(".terms-down"), 1)[0] == "alpha programme"


def test_each_kind_of_result_shows_its_own_figures(opened, results):
    page = opened(results)
    steered, towards, screen = (section(page, results, key) for key in ("steered", "towards", "screen"))
    pval = ss.get.terms(results).set_index("term").loc[["alpha programme"], "pval_control"].iloc[0]
    assert f"alpha programme: control p = {pval:#.2g}" in steered.inner_text()
    assert f"r = {ss.get.observed(results, table='groups')['correlation'].item():.2f}" in steered.inner_text()
    assert f"{ss.get.summary(results, 'towards')['gap_closed']:.0%} of the gap" in towards.inner_text()
    assert "Uncontrolled" in towards.inner_text()
    assert "No gene is significant" in section(page, results, "nothing").inner_text()
    assert "ss.tl.rank_genes" in section(page, results, "untested").inner_text()
    for word in ("undefined", "NaN", "null", "[object"):
        assert word not in page.inner_text("main").replace("lfc_null", "")

    screen.locator("a").first.click()
    assert listed(page) == [ss.get.features(results, key="screen").index[0]]
    assert page.locator("#card canvas").count() == 1


def test_a_group_that_was_not_reached_says_so(opened, adata, feature):
    adata.obs["state"] = np.where(adata.obsm["X_sae"][:, feature].toarray().ravel() > 0, "firing", "silent")
    ss.tl.sweep(adata, feature, [0, 2], groupby="state", n_controls=9)
    sweep = section(opened(adata), adata, "sweep")
    assert column(sweep.locator("details"), 4)[1] == "not reached"
    sweep.locator("select").select_option(label="silent")
    assert "reached no cell here" in sweep.inner_text()


def test_hostile_labels_stay_text(opened, adata, feature):
    term, other_term, key = HOSTILE[0], HOSTILE[1], "<img src=x onerror=alert(1)>"
    sets = dict(GENE_SETS)
    sets[term], sets[other_term] = sets.pop("alpha programme"), sets.pop("beta programme")
    ss.tl.annotate_features(adata, gene_sets=sets)
    adata.obs[HOSTILE[1]] = adata.obs["donor"].cat.rename_categories(HOSTILE)
    ss.tl.sweep(adata, feature, [-2, 2], groupby=HOSTILE[1], n_controls=9, key_added=key)
    background = adata.uns[key]["background"]
    adata.uns[key]["background"] = background.rename(index=lambda gene: f"<b>{gene}")

    page = opened(adata)
    sweep = section(page, adata, key)
    assert sweep.locator("option").all_text_contents() == HOSTILE
    for group in HOSTILE:
        sweep.locator("select").select_option(index=HOSTILE.index(group))
        sweep.locator("input[type=range]").fill("0")
        assert column(sweep.locator(".terms-down"), 1)[0] == term
        assert column(sweep.locator(".genes-down"), 1)[0].startswith("<b>gene")
    page.fill("#search", "<img src")
    assert other_term in page.inner_text("#card")
    assert page.inner_text("#contents a") == key
    assert page.title() == "scsteer report"
    assert (page.locator("img, b").count(), page.locator("script").count()) == (0, 2)


def test_the_studys_size_is_searched_a_page_at_a_time(opened, large):
    page = opened(large)
    assert page.inner_text("#count") == "1–20 of 5,120"
    sizes = ss.get.features(large)["n_cells"]
    page.click("#feature-table th:has-text('Cells') button")
    page.click("#next")
    assert sizes[listed(page)].tolist() == sizes.nlargest(40).tolist()[20:]
    assert page.inner_text("#count") == "21–40 of 5,120"
    page.fill("#search", ss.get.features(large).loc[5119, "genes"].split(",")[0])
    assert 5119 in listed(page)
