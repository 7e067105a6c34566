"""A shop's search page: typos forgiven, filters, facets, marked matches and pages.

Run: python examples/product_search.py [WORDS]
"""

import sys
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from certa_client import Collection, Hits, MultiMatch, TextIndex, connect


def search(products: Collection, words: str, max_price: float, after: str | None = None) -> Hits:
    return products.search(
        MultiMatch(words, {"title": 3, "description": 1}, fuzziness="auto"),
        k=2,
        # What a visitor types goes in as a parameter, never into the SQL.
        where="in_stock AND price <= :max_price",
        params={"max_price": max_price},
        facets=["brand", "category"],
        total=True,
        highlight=["title", "description"],
        after=after,
    )


def print_html(page: Hits) -> None:
    titles, descriptions = page.snippets("title"), page.snippets("description", length=60)
    for product, title, description in zip(page, titles, descriptions, strict=True):
        print(f"<li>{title.html()}, {product['price']:.2f}: {description.html()}</li>")


def main(words: str = "ketle") -> None:
    # For a server, connect("grpc://127.0.0.1:50051") and change nothing else.
    with TemporaryDirectory() as folder, connect(folder) as db:
        products = db.create_collection(
            "products",
            Path(__file__).with_name("products.csv"),
            key="sku",
            indexes=[TextIndex("title", "english"), TextIndex("description", "english")],
        )
        page = search(products, words, max_price=100)
        print(f"<p>{page.total} products</p>")
        for column, counts in page.facets.items():
            choices = ", ".join(f"{escape(value)} ({count})" for value, count in counts.items())
            print(f"<nav>{column}: {choices}</nav>")
        while page:
            print_html(page)
            page = search(products, words, max_price=100, after=page.cursor)


if __name__ == "__main__":
    main(*sys.argv[1:2])
