import pytest

from lethe_ray.report.tables import summary_table, trials_table
from lethe_ray.report.verdict import verdict


def test_fronts_and_winners(book):
    book.add("retrain", avg_gap=0, seconds=0.1)
    for method, points in {"a": [(1, 9), (3, 3), (4, 4)], "b": [(2, 10), (5, 1)]}.items():
        for number, (gap, seconds) in enumerate(points):
            book.add(method, number, avg_gap=gap, seconds=seconds)
    book.add("b", 2, status="diverged")
    book.add("b", 0, "final", 1, avg_gap=0, seconds=0)
    table = trials_table(book.results())
    marked = {name: table.index[table[name]].tolist() for name in ("on_front", "on_method_front", "winner")}
    assert table.method.tolist() == ["retrain", "a", "a", "a", "b", "b", "b", "b"]
    assert marked == {"on_front": [1, 2, 6], "on_method_front": [1, 2, 4, 6], "winner": [1, 4, 5]}


def test_a_trial_is_judged_by_its_mean_and_only_once_every_search_seed_has_run(book):
    for number, gaps in enumerate([(1, 9), (4, 4), (0,)]):
        for seed, gap in zip((0, 5), gaps, strict=False):
            book.add("a", number, seed=seed, avg_gap=gap, seconds=1)
    assert book.results(seeds={"search": [0, 5], "final": []}).winner("s", "a").number == 1


def test_the_summary_is_the_winners_mean_and_sample_spread_on_the_final_seeds(book):
    book.add("a", 0, avg_gap=1, seconds=1, test_acc=60)
    book.add("a", 1, avg_gap=2, seconds=1, test_acc=70)
    book.confirm("a", 0.1, 0.1, number=0)
    book.confirm("a", 3, 7, number=1)
    row = summary_table(book.results(require={"test_acc": {"min": 70}})).iloc[-1]
    assert (row.trial, row.split, row.seeds, row["params/lr"], row.avg_gap) == (1, "test", 2, 0.02, 5)
    assert row.avg_gap_std == pytest.approx(8**0.5)


def contest(book, first, second, **metrics):
    for name, gaps in {"original": (9, 11), "retrain": (0, 0), "retrain_again": (1, 2)}.items():
        book.confirm(name, *gaps)
    for name, gaps in {"a": first, "b": second}.items():
        book.add(name, 0, avg_gap=1, seconds=1, test_acc=80)
        book.confirm(name, *gaps, number=0, **metrics)


@pytest.mark.parametrize(
    ("first", "second", "sentences"),
    [
        ((5, 5), (2, 2), ["b is best, with avg_gap 2.00; a has 5.00.", "floor is 1.50"]),
        ((5, 7), (1, 3), ["b is best", "b improves on doing nothing, which scores 10.00."]),
        ((3, 3), (2, 2), ["b (2.00) and a (3.00) tie on avg_gap."]),
        ((1, 9), (8, 8), ["a (5.00) and b (8.00) tie on avg_gap.", "or has a paired 95% interval"]),
        ((1, 2), (4, 20), ["a is best", "Behind a on every seed, but it takes more seeds to be sure: b."]),
        ((1, 8), (30, 37), ["a is on every seed, though not beyond chance, better than doing nothing"]),
        ((10, 2), (30, 22), ["a is best", "a is not clearly better than doing nothing, which scores 10.00."]),
        ((9, 9), (20, 20), ["a is not clearly better than doing nothing, which scores 10.00."]),
        ((0.5, None), (4, 4), ["b reaches avg_gap 4.00.", "a is not ranked: its winner diverged or failed on 1 of 2"]),
        ((1,), (4, 4), ["b reaches avg_gap 4.00.", "a is not confirmed yet."]),
    ],
)
def test_the_verdict(book, first, second, sentences):
    contest(book, first, second)
    text = " ".join(verdict(book.results(), "s"))
    assert [sentence for sentence in sentences if sentence not in text] == []


@pytest.mark.parametrize(
    ("second", "first_sentence"),
    [((0, 10), "a (3.00) and b (5.00) tie on avg_gap."), ((2.15, 6.05), "a is best, with avg_gap 3.00; b has 4.10.")],
)
def test_with_no_noise_floor_a_lead_must_exceed_its_paired_interval(book, second, first_sentence):
    contest(book, (1, 5), second, seconds=7)
    sentences = verdict(book.results(roles={"target": "retrain"}), "s")
    assert sentences[0] == first_sentence
    assert "a has seconds 7.00." in sentences
    assert sentences[-1] == "The reference, retrain, reaches avg_gap 0.00."


def test_the_verdict_names_what_makes_a_comparison_unfair(book):
    contest(book, (5, 5), (2, 2), test_acc=40)
    book.add("a", 1, threads=2, avg_gap=9, seconds=9, test_acc=80)
    assert verdict(book.results(require={"test_acc": {"min": 70}}), "s")[-3:] == [
        "b met the limit on test_acc in the search, but breaks it on test, with 40.00.",
        "The methods had different numbers of trials: a 2, b 1.",
        "Times cannot be compared, because runs had different hardware: cpu with threads = 1; cpu with threads = 2.",
    ]


def test_a_method_that_misses_a_limit_is_told_how_near_it_came(book):
    for number, accuracy in enumerate((40, 65, 50)):
        book.add("a", number, avg_gap=1, seconds=1, test_acc=accuracy)
    results = book.results(require={"test_acc": {"min": 70}, "seconds": {"max": 5}})
    assert verdict(results, "s")[-1] == (
        "a has no usable trial: 3 broke a limit in search.require. The nearest test_acc was 65.00."
    )


def test_a_clear_lead_that_one_seed_contradicts_is_named(book):
    for name, gaps in {"a": [1] * 10, "b": [5] * 9 + [0]}.items():
        book.add(name, 0, avg_gap=1, seconds=1)
        book.confirm(name, *gaps, number=0)
    assert verdict(book.results(seeds={"search": [0], "final": list(range(1, 11))}), "s") == [
        "a is best, with avg_gap 1.00; b has 4.50.",
        "It is ahead on only 9 of 10 seeds.",
    ]
