"""The one rule that finds a term."""

import pytest

from scsteer.genesets import load_gene_sets

GO = load_gene_sets("GO_BP", "human")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Defence  response to virus", "defense response to virus"),
        ("GO_0051607", "defense response to virus"),
        ("go:0051607", "defense response to virus"),
        ("B-cell receptor signalling pathway", "B cell receptor signaling pathway"),
        ("haemopoiesis", None),
        ("tumour necrosis factor production", "tumor necrosis factor production"),
        ("protein localisation to nucleus", "protein localization to nucleus"),
        ("DEFENSE_RESPONSE_TO_VIRUS", "defense response to virus"),
    ],
)
def test_spelling_and_punctuation_do_not_matter(text, name):
    found = GO.names[GO.find(text)]
    assert found.tolist() == [name] if name else all("hemopoiesis" in each for each in found)


@pytest.mark.parametrize("word", ["TOR", "Ras"])
def test_only_whole_words_match(word):
    assert all(word in name.replace("-", " ").split() for name in GO.names[GO.find(word.upper())])
    with pytest.raises(ValueError, match="Unknown term 'ROS'"):
        GO.find("ROS")


def test_a_sign_tells_sets_apart():
    sets = load_gene_sets({"CD4+ T": ["A"], "CD4- T": ["B"], "cd4+ t cells": ["C"]}, None)
    assert [sets.find_one(text) for text in ("cd4+ T", "cd4- t")] == [0, 1]
