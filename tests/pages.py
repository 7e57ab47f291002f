"""Reading the report in a browser."""


def settled(page):
    """The page, once it shows what its address says."""
    page.wait_for_selector("body[data-ready]")
    while page.evaluate("document.body.dataset.ready !== location.hash"):
        page.wait_for_timeout(10)
    return page


def rows(page, table):
    """The first line of each cell."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.split('\\n')[0]))"
    return settled(page).locator(f"#{table} tbody tr").evaluate_all(cells)


def column(page, table, number=0):
    return [row[number] for row in rows(page, table)]


def downloaded(page, place):
    with page.expect_download() as download:
        place.get_by_role("button", name="Download").first.click()
    return download.value.path()
