"""Made-up outputs, honest and looping, each a few times longer than any threshold."""

import itertools
import random

SYLLABLES = "ka lo mi ne su ta ri vo pe dun gal hor bis wen".split()  # noqa: SIM905
SENTENCE = (
    "the value of this term is not known so we need another way to find it and then check "
    "whether each step holds for every case that was given in our problem before adding them up"
)
COMMON = SENTENCE.split()


def prose(words, seed=0):
    pick = random.Random(seed)
    sentences = (" ".join(pick.choices(COMMON, k=10)).capitalize() for _ in range(words // 10))
    return ". ".join(sentences) + ".\n\n"


def chinese(characters, seed=0):
    pool = "我们需要重新考虑这个问题的条件因为答案可能不对所以再算一次结果仍然相同但是没有更多信息"
    return "".join(random.Random(seed).choices(pool, k=characters)) + "。\n"


def nouns(count):
    names = ["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)]
    return random.Random(1).sample(names, count)


def code(functions, fix=0):
    return "".join(
        f"def {name}(items, limit={number + (number == fix)}):\n"
        f"    return [item.{other} for item in items if item.size > limit]\n\n"
        for number, (name, other) in enumerate(itertools.pairwise(nouns(functions + 1)))
    )


def matrix(size, cell=lambda row, column: 0):
    rows = (" & ".join(str(cell(r, c)) for c in range(size)) for r in range(size))
    return "\\begin{pmatrix}\n" + " \\\\\n".join(rows) + "\n\\end{pmatrix}\n"


def lines(line, items):
    return "".join(line(item) + "\n" for item in items)


def truth_table(true, false):
    rows = itertools.product((true, false), repeat=10)
    return lines(lambda row: "| " + " | ".join(row) + " |", rows)


def word_check(name):
    return (
        f"Next comes {name}, which we read with care from its first letter to its last, and it "
        "does not hold the letter that the question asks about, so the count stays as it was."
    )


def hanoi(form):
    """The 1,023 moves for ten disks, which reuse a few sentences."""

    def move(n):
        return form.format(
            n, (n & -n).bit_length(), "ABC"[(n & n - 1) % 3], "ABC"[((n | n - 1) + 1) % 3]
        )

    return lines(move, range(1, 1024))


def running_total(form, result=lambda total, n: total + 35):
    """Numbered steps that each add to a total. `form` takes the total and the next one."""
    totals = itertools.pairwise(itertools.accumulate(range(400), result, initial=1890))
    heading = "Step {}: Add the miles of this week to the total of all the earlier weeks.\n"
    return lines(lambda item: heading.format(item[0]) + form.format(*item[1]), enumerate(totals))


def slipping(total, n):
    return total + (15 if n % 3 else 35)


WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
TRY_IT = "We put this value into the expression, and check whether the result is a square."
LOG = "warning: the connection to the database was lost, and the worker will retry soon\n" * 700
WORD_LIST = ", ".join(nouns(600))

# name: (prompt, output)
HONEST = {
    "prose": ("", prose(20_000)),
    "chinese": ("", chinese(10_000)),
    "zero matrix": ("", prose(200) + matrix(30) + prose(200)),
    "zero matrix twice": ("", matrix(30) + prose(30) + matrix(30)),
    "identity matrix": ("", matrix(100, lambda row, column: int(row == column))),
    "code with a fix": ("", code(120) + prose(50) + code(120, fix=60)),
    "short code, fixed twice": ("", "".join(code(55, fix) + prose(40, fix) for fix in range(3))),
    "long text written twice": ("", prose(6000) * 2),
    "truth table": ("", truth_table("1", "0")),
    "truth table in words": ("", truth_table("True", "False")),
    "table": ("", lines(lambda n: f"| {n} | {n * n} | {n % 7} | no |", range(2000))),
    "table of names": (
        "",
        lines(lambda name: f"| {name} | in stock | sent by post | no remarks |", nouns(1500)),
    ),
    "wordy table": ("", lines(lambda n: f"| {n} | " + " | ".join([SENTENCE[:48]] * 6), range(400))),
    "records": (
        "",
        lines(lambda n: f'{{"id": {n}, "note": "{SENTENCE} {SENTENCE}"}},', range(400)),
    ),
    "enumeration": ("", lines(lambda n: f"n = {n}: {n} mod 7 = {n % 7}, no.", range(2000))),
    "wordy enumeration": (
        "",
        lines(lambda n: f"Case {n}: {TRY_IT} It gives {n * n + 7}. It is not.", range(800)),
    ),
    "steps that each compute": (
        "",
        lines(lambda n: f"Step {n}: {TRY_IT}\nWe get\n{n * n + 7}\nIt is not.\n", range(400)),
    ),
    "steps that use their number": (
        "",
        lines(lambda n: f"{n}. {TRY_IT} With {n} it is not.", range(400)),
    ),
    "steps in Chinese": ("", lines(lambda n: f"第{n}步：代入计算，得到{n * n}。", range(600))),
    "few possible results": (
        "",
        lines(lambda n: f"Test {n}: its remainder is {n % 7}, so it fails.", range(1200)),
    ),
    "a variable's values": (
        "",
        lines(lambda n: f"n = {n}: this value does not solve the equation.", range(1200)),
    ),
    "a running total": ("", running_total("{} miles + 35 miles = {} miles.")),
    "a total with a rare slip": (
        "",
        running_total("{} + 35 = {}", lambda total, n: total + 35 + 7 * (n % 25 == 9)),
    ),
    "a total modulo 1000": ("", running_total("{} + 735 = {}", lambda t, n: (t + 735) % 1000)),
    "a total in two units": ("", running_total("{} minutes + 1 hour = {}", lambda t, n: t + 60)),
    "a total in octal": ("", running_total("{:o} + 43 = {:o}")),
    "a total with interest": (
        "",
        running_total("{:.0f} * 1.004 = {:.0f}", lambda total, n: total * 1.00417),
    ),
    "a total that is scaled in words": (
        "",
        running_total("1.01 times {} + 35 = {}", lambda total, n: round(1.01 * total) + 35),
    ),
    "a total in a formula": ("", running_total("x + {} + 15 = {}")),
    "a search with rare hits": (
        "",
        lines(
            lambda n: f"Step {n}: " + ("this one does not fit." if n % 90 else f"{n * n} fits."),
            range(1500),
        ),
    ),
    "a calendar": (
        "",
        lines(
            lambda n: f"Day {n}: {WEEKDAYS[n % 7]}, the shop is {'shut' if n % 7 > 4 else 'open'}.",
            range(900),
        ),
    ),
    "a calendar in Chinese": (
        "",
        lines(lambda n: f"第{n}步：今天是星期{'一二三四五六日'[n % 7]}。", range(700)),
    ),
    "a search that states each equation": (
        "",
        lines(lambda n: f"Step {n}: We test {n + 800} + {2 * n + 801} = 2861.", range(420)),
    ),
    "towers of Hanoi": ("", hanoi("Step {}: Move disk {} from peg {} to peg {}.")),
    "wordy moves": ("", hanoi("{}. We now take disk {} off peg {}, and put it on top of peg {}.")),
    "moves in Chinese": ("", hanoi("{}、移动{}号，{}到{}。")),
    "a result under each heading": ("", hanoi("Step {}: Apply the rule.\nThe disk is {}.")),
    "moves in code": ("", hanoi("# Step {0}\nboard.push('{2}')\nprint(board)")),
    "remainders": ("", lines(lambda n: f"Step {n}: the rest is now {3**n % 17}.", range(900))),
    "trial division": ("", lines(lambda n: f"{n} does not divide the number.", range(1200))),
    "values tried": ("", lines(lambda n: f"Try {n}: it is not a divisor.", range(1200))),
    "cases in code": ("", lines(lambda n: f"case {n}:\n  return send(state, out);", range(700))),
    "columns in SQL": ("", lines(lambda n: f"col{n} TEXT NOT NULL DEFAULT '',", range(700))),
    "counting aloud": ("", lines(lambda n: f"{n}.", range(3000))),
    "bullets": ("", lines(lambda name: "- " + word_check(name), nouns(600))),
    "going through the prompt's list": (WORD_LIST, lines(word_check, nouns(600))),
    "quotation": (LOG, prose(100) + LOG + prose(100)),
}

LOOPS = {
    "one token": ("", "!" + " no" * 9000),
    "one sentence": ("", prose(500) + "Wait, let me check that again. " * 1500),
    "endless zeros": ("", "0, " * 5000),
    "long period": ("", prose(1750) * 8),
    "chinese": ("", chinese(300) + chinese(90, seed=1) * 150),
    "long period with a counter": ("", lines(lambda n: f"Try {n}. {prose(1700)}", range(9))),
    "changing numbers": ("", lines(lambda n: f"Maybe it is {n}. {prose(80)}", range(250))),
    "numbered steps": ("", lines(lambda n: f"Step {n}: {TRY_IT}\n", range(400))),
    "numbered list": ("", lines(lambda n: f"{n}. Add the two numbers again.", range(900))),
    "steps in one line": ("", "".join(f"Step {n}: {TRY_IT} " for n in range(400))),
    "numbered in Chinese": (
        "",
        lines(lambda n: f"第{n}步：再检查一次总数是否正确。", range(600)),
    ),
    "steps in a cycle": ("", lines(lambda n: f"Step {n}: {'ABCDE'[n % 5]}, {TRY_IT}", range(400))),
    "a total that slips": ("", running_total("{} miles + 35 miles = {} miles.", slipping)),
    "slips over two lines": ("", running_total("Total = {} + 35\nTotal = {}", slipping)),
    "slips in dollars": ("", running_total("${:,}.50 + $35.00 = ${:,}.50", slipping)),
    "slips in Chinese": ("", running_total("总数为 {} + 35 = {} 个。", slipping)),
    "days that are all alike": ("", lines(lambda n: f"Day {n}: {TRY_IT}", range(400))),
    "changing nouns": ("", lines(word_check, nouns(600))),
    "shuffled paragraphs": (
        "",
        "".join(prose(150, seed) for seed in random.Random(0).choices(range(6), k=120)),
    ),
    "a quotation that never ends": (LOG, LOG * 3),
    "the question, again and again": (prose(60), prose(60) * 200),
}
