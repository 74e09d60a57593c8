import random

import pytest

from opencompass_fastvllm.reporting.viewer.formulas import formulas_in

FORMULAS = [
    "$x$", "$5$", "$5,$", "$2ab$", "$x=$", "$ x + 1 $", r"$(r,\theta),$", r"$\$5$", "$$a\n+ b$$",
    r"\(a \dotsb b\)", "\\[\n\\text{面积} = 1\n\\]", r"\boxed{\frac{\sqrt{2}}{2}}",
    r"\[\begin{aligned}a &= 1 \\[2pt] b &= 2\end{aligned}\]", r"\begin{align*}a &= b\end{align*}",
]  # fmt: skip
TEXTS = [
    "$5 and $10", "$5-$10", "$5,$10", "$ 5 and $ 10", "$ 5 + $ 10", "5$ or 10$", "5$/kg, 3$/l",
    "$5*3=$<<5*3=15>>15", "$5 (in US$)", "$5，另一个是$10", "花了$5，还剩多少$", r"\$x\$",
    "$HOME/$USER", "in $ and not in $ ", "`$x$`", "```sh\necho $a$b \\(c\\)\n```", r"\(\frac{1\)",
    r"\(\href{page.html}{x}\)", r"\(\def\x{1}\x\)", "$\ud83d$", "$" + "{" * 50_000 + "$",
]  # fmt: skip


@pytest.mark.parametrize("source", FORMULAS)
def test_a_formula_is_found_among_prices(source):
    assert list(formulas_in([f"For $3 each, {source} costs $4."])) == [source]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_prices_code_and_invalid_latex_stay_text(text):
    assert formulas_in([text]) == {}


def test_a_percent_sign_hides_nothing():
    assert "<mn>7</mn>" in formulas_in([r"\(50% + 7\)"])[r"\(50% + 7\)"]


def test_any_jumble_of_latex_is_converted_or_left_alone():
    pieces = r"""{ } ^ _ & \\ ' # ~ x 1 中 😀 < \frac \sqrt [ ] \left( \right) \text \limits \not
        \begin{array}{c|c} \end{array} \hline \color{red} \hspace{1em} \tag \over \big""".split()  # noqa: SIM905
    draw = random.Random(0)
    texts = [rf"\({' '.join(draw.choices(pieces, k=draw.randint(1, 6)))}\)" for _ in range(20_000)]
    found = formulas_in(texts)
    assert len(found) > 500 and set(found) <= set(texts)
    assert all(mathml.startswith("<math") for mathml in found.values())
