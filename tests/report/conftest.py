import base64
import gzip
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from pages import settled
from scipy import sparse

import scsteer as ss
from scsteer.features.fit import Fit

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="session")
def results(planted_fit, feature):
    """One result of each kind."""
    adata = planted_fit.copy()
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    ss.tl.sweep(adata, feature, [-40, -2, 0, 1, 2, 10 / 3], groupby="cell_type")
    ss.tl.steer_feature(adata, feature, 2, out=None)
    ss.tl.compare_observed(adata, "condition", "control")
    ss.tl.screen_features(adata, term="alpha programme")
    ss.tl.steer_towards(adata, "condition", "control", "treated", max_features=3, n_controls=0, key_added="towards")
    ss.tl.steer_feature(adata, feature, 1, gene_sets=None, out=None, key_added="nothing")
    ss.tl.steer_feature(adata, feature, 2, de=None, out=None, key_added="untested")
    ss.tl.steer_feature(adata, feature, 0, mask=adata.obs["cell_type"] == "plain", out=None, key_added="off")
    ss.tl.rank_features(adata, "condition", "control", groupby="cell_type", sample_key="donor")
    with pytest.warns(UserWarning, match="do not differ"):
        ss.tl.steer_towards(adata, "batch", "one", "two", out=None, key_added="same")
    return adata


@pytest.fixture(scope="session")
def large(planted_fit, feature):
    """A real sweep of 11 alphas in 12 groups, and around it a made-up fit of the study's size.

    Each of 5,120 features has 100 of 19,264 genes and 40 of 6,000 terms, at random, which packs worse than real.
    """
    adata, rng, n = planted_fit.copy(), np.random.default_rng(0), 5120
    adata.obs["type"] = pd.Categorical(rng.integers(12, size=adata.n_obs))
    adata.obsm["X_umap"] = rng.normal(size=(adata.n_obs, 2))
    ss.tl.sweep(adata, feature, mode="add", groupby="type")

    def words(count, length):
        return np.array(
            ["".join(row) for row in rng.choice(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), (count, length))], object
        )

    fit, genes, names = adata.uns["scsteer"], words(19_264, 7), words(6000, 45)
    terms = pd.DataFrame({"feature": np.repeat(np.arange(n), 40), "term": rng.integers(6000, size=40 * n)})
    pvals = np.sort(10 ** rng.uniform(-40, -2, (n, 40)))
    fit["feature_terms"] = terms.assign(
        overlap=9, size=rng.integers(9, 500, len(terms)), pval=0, pval_adj=pvals.ravel()
    )
    fit["gene_sets"] |= {"ids": names, "names": names, "starts": 30 * np.arange(6001)}
    fit["gene_sets"]["genes"] = rng.integers(adata.n_vars, size=30 * 6000)
    fit["feature_genes"]["own"] = rng.integers(adata.n_vars, size=(n, 100))
    fit["sae"]["typical"], fit["loadings"] = np.ones(n), rng.normal(size=(n, adata.n_vars))
    adata.uns["sweep"]["made_from"]["fit"] = Fit.of(adata).id
    table = fit["features"].sample(n, replace=True, random_state=0).set_axis(pd.RangeIndex(n, name="feature"))
    own = [",".join(row) for row in rng.choice(genes, (n, 100))]
    fit["identity"] |= {"label": np.array([genes[:23] for genes in own], object), "stability": rng.random(n)}
    fit["features"] = table.assign(genes=own, term=names[terms["term"][::40]], pval_adj=pvals[:, 0])
    adata.obsm["X_sae"] = sparse.random(adata.n_obs, n, 64 / n, "csr", random_state=0)
    return adata


@pytest.fixture
def written(tmp_path):
    """Write a report, and return its text and the data that it opens with."""

    def write(adata, **options):
        ss.report(adata, tmp_path / "report.html", **options)
        text = (tmp_path / "report.html").read_text(encoding="utf-8")
        packed = re.search(r'<script type="application/gzip">([^<]*)<', text)[1]
        return text, json.loads(gzip.decompress(base64.b64decode(packed)))

    return write


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("the browser tests need chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Write a report and open it as a file. The test fails if the page logs an error or asks for anything else."""
    file, complaints, pages = tmp_path / "report.html", [], []

    def open_report(adata, view="", screen=(1400, 900), scheme="light", **options):
        if adata is not None:
            ss.report(adata, file, **options)
        page = browser.new_page(viewport=dict(zip(("width", "height"), screen, strict=True)), color_scheme=scheme)
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.on(
            "request",
            lambda request: request.url.startswith((file.as_uri(), "blob:")) or complaints.append(request.url),
        )
        page.set_default_timeout(10_000)
        page.goto(f"{file.as_uri()}#{view}")
        pages.append(page)
        return settled(page)

    yield open_report
    for page in pages:
        page.close()
    assert not complaints
