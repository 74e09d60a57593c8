import random
from dataclasses import replace

import pytest

from opencompass_fastvllm.results.compare import compare
from opencompass_fastvllm.results.model_table import model_table
from opencompass_fastvllm.results.samples import DatasetResult
from tests.support.samples import drawn_result, right_on, scored


def standings(column):
    return [cell.standing for cell in column.cells.values()]


def test_paired_questions_tell_apart_what_the_intervals_cannot():
    best, worse = right_on(range(60)), right_on(range(50))
    [column] = model_table(dict(a=[worse], b=[best], c=[right_on(range(2, 61))])).columns
    assert standings(column) == ["worse", "best", "tied"]
    assert column.cells[0].high > column.cells[1].low and not column.differences

    elsewhere = right_on(range(99, 149), questions=range(99, 199))  # one question is shared
    far_worse = right_on(range(99, 109), questions=range(99, 199))
    [column] = model_table(dict(a=[elsewhere], b=[best], c=[far_worse])).columns
    assert standings(column) == ["tied", "best", "worse"]
    assert column.cells[0].differs_in == ["the questions"] and not column.cells[1].differs_in


def test_two_models_get_the_verdict_of_compare():
    draw = random.Random(0)
    for _ in range(60):
        chances = [draw.random() for _ in range(30)]
        a, b = (scored(drawn_result(draw, [c * k for c in chances], 2)) for k in (0.7, 1))
        [column] = model_table(dict(a=[a], b=[b])).columns
        assert ("worse" in standings(column)) == (compare(a, b).verdict != "cannot tell")


def test_the_averages_interval_covers_and_equal_models_are_seldom_told_apart():
    draw, covered, told_apart = random.Random(1), 0, 0
    for _ in range(150):
        sets = {
            "x": [draw.random() for _ in range(30)],
            "y": [draw.random() / 5 for _ in range(60)],
        }
        models = {
            model: [scored(drawn_result(draw, own, 2, name)) for name, own in sets.items()]
            for model in "abc"
        }
        average = model_table(models).average
        covered += average.cells[0].low <= 30 <= average.cells[0].high
        told_apart += standings(average).count("worse")
    assert covered >= 138 and told_apart <= 20


def test_the_average_needs_every_percentage_and_takes_nothing_else():
    x, y = right_on(range(80), "x"), right_on(range(2), "y", range(10))
    [bleu] = x.evaluator_scores
    bleu = replace(
        x, name="bleu", samples=[], evaluator_scores=(bleu._replace(is_percentage=False),)
    )
    rewards = replace(x, samples=[replace(each, reward=7.0 + each.correct) for each in x.samples])
    rewards = scored(rewards, "reward", 7.8)
    models = dict(a=[x, y, bleu], b=[x, bleu], c=[x, DatasetResult("y", [], None)], d=[rewards])
    table = model_table(models)
    assert [column.name for column in table.columns] == ["x", "y", "bleu", "x (reward)", "average"]
    assert {row: cell.score for row, cell in table.average.cells.items()} == {0: 50}
    assert standings(table.columns[0]) == ["best"] * 3
    assert standings(table.columns[2]) == [None, None]


def test_a_benchmark_with_subjects_counts_once():
    def subjects(right):
        return [right_on(range(right), f"bbh-{number}", range(4)) for number in range(27)]

    other = right_on(range(25))
    models = dict(a=[*subjects(3), other], b=[other, *subjects(2)[::-1]], c=subjects(4)[:5])
    table = model_table(models)
    assert [column.name for column in table.columns] == ["bbh", "data", "average"]
    assert standings(table.columns[0]) == standings(table.average) == ["best", "worse"]
    assert [cell.score for cell in table.average.cells.values()] == pytest.approx([50, 37.5])
