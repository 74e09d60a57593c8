"""Decides whether the words after two values agree, as "cm" and "厘米" do. It converts nothing."""

import re
from collections import Counter
from typing import NamedTuple

SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}
SCALES |= {
    "trillion": 10**12,
    "万": 10**4,
    "百万": 10**6,
    "千万": 10**7,
    "亿": 10**8,
    "万亿": 10**12,
}
# Each entry is a symbol and then its other names. Any of the prefixes may precede any of these.
_PREFIXES = (
    "p pico 皮|n nano 纳|μ micro 微|m milli 毫|c centi 厘|d deci 分|k kilo 千|M mega 兆"
    "|G giga|T tera"
)
_METRIC = (
    "m meter metre 米|g gram 克|s second 秒|L liter litre 升|mol mole 摩尔|N newton 牛顿 牛"
    "|J joule 焦耳 焦|W watt 瓦特 瓦|V volt 伏特 伏|A ampere amp 安培 安|Ω ohm 欧姆 欧"
    "|Hz hertz 赫兹"
    "|Pa pascal 帕斯卡 帕|eV electronvolt 电子伏特 电子伏|cal calorie 卡路里 卡|K kelvin 开尔文"
    "|C coulomb 库仑|F farad 法拉|T tesla 特斯拉|H henry 亨利|B byte 字节|M molar"
)
# Since "°" is dropped, degrees Celsius and Fahrenheit share their symbols with other units.
_OTHERS = (
    "in inch inches 英寸|ft foot feet 英尺|yd yard 码|mi mile 英里|km 公里|cm 公分|kg kilo 公斤"
    "|lb lbs pound 磅|oz ounce 盎司|ton tonne 吨|gal gallon 加仑|qt quart|pt pint|mL ml ML cc|L l"
    "|tsp teaspoon|tbsp tablespoon|ha hectare 公顷|atm atmosphere|mmHg|dB decibel 分贝|μm um micron"
    "|s sec 秒钟|min minute 分钟 分|h hr hour 小时 时|day 天 日|wk week 周 星期|month 月"
    "|yr year 年 岁|am|pm|rad radian 弧度|deg degree 度|C celsius centigrade 摄氏度"
    "|F fahrenheit 华氏度|Å angstrom 埃"
    "|Mb Mbit megabit|Gb Gbit gigabit"
    "|dollar usd buck 美元|cent 美分|yuan rmb cny 元 块钱|euro eur 欧元|rupee 卢比|yen 日元"
)
COMPOUNDS = {
    "mph": {"mi": 1, "h": -1},
    "kph": {"km": 1, "h": -1},
    "kmph": {"km": 1, "h": -1},
    "kWh": {"kW": 1, "h": 1},
    "Nm": {"N": 1, "m": 1},
    "M": {"mol": 1, "L": -1},
}
MONEY = {"dollar", "cent", "yuan", "euro", "rupee", "yen"}
SECOND_MEANINGS = [{"块", "元"}, {"分", "point"}, {"分", "cent"}, {"度", "kwh"}, {"度", "千瓦 时"}]
LONG_TIMES = {"day", "wk", "month", "yr"}
POWERS_BEFORE = {"square": 2, "sq": 2, "cubic": 3, "cu": 3, "平方": 2, "立方": 3}
POWERS_AFTER = {"squared": 2, "cubed": 3}
PER = ("/", "per", "每")
_FILLERS = (
    "a an the of in all each every total altogether left remaining old long only exactly about "
    "approximately unit 个 的 了 单 位 左 右"
)
FILLERS = _FILLERS.split()
_SYNONYMS = "road rd|street st|avenue ave|people person|child children|man men|woman women|人 名"
SYNONYMS = {name: names.split()[0] for names in _SYNONYMS.split("|") for name in names.split()}


def _is_chinese(word: str) -> bool:
    return "一" <= word[0] <= "鿿"


def _unit_symbols() -> dict[str, str]:
    symbols: dict[str, str] = {}
    prefixes = [entry.split() for entry in _PREFIXES.split("|")]
    for symbol, *names in map(str.split, _METRIC.split("|")):
        for short, *long in [["", ""], *prefixes]:
            spelt = [start + name for start in long for name in names]
            symbols |= dict.fromkeys([short + symbol, *spelt], short + symbol)
    for names in map(str.split, _OTHERS.split("|")):
        symbols |= dict.fromkeys(names, names[0])
    return symbols | {name: name for name in COMPOUNDS}


UNITS = _unit_symbols()
# For "KG" and "kev". A symbol that is written correctly keeps its case, so "meV" is not "MeV".
_PAIRS = "mm cm km mg kg mL kJ kW kV Pa Hz eV kB MB GB TB am pm ft hr yr wk yd lb oz"
ANY_CASE = {name.lower(): UNITS[name] for name in reversed(UNITS) if len(name) > 2}
ANY_CASE |= {name.lower(): UNITS[name] for name in _PAIRS.split()}
_CHINESE = [name for name in (*UNITS, *POWERS_BEFORE, *SCALES) if _is_chinese(name)]
CHINESE_UNIT = "|".join(sorted(_CHINESE, key=len, reverse=True))
TOKEN = re.compile(
    rf"\^ ?\{{? ?-?\d|(?<=[a-z])[23]|{CHINESE_UNIT}|[一-鿿/()]|[^\W\d_一-鿿]+(?:'[a-z]+)?"
)


class Words(NamedTuple):
    scale: int
    units: dict[str, int]  # each symbol's power
    others: set[str]
    written: list[str]  # each word's stem


def symbol_of(word: str) -> str | None:
    """Return the symbol of the unit that a word names, if we know it."""
    lower = word.lower()
    plural = lower.endswith("s") and ANY_CASE.get(lower[:-1])
    return UNITS.get(word) or ANY_CASE.get(lower) or plural or None


def read_words(text: str) -> Words:
    tokens = TOKEN.findall(re.sub(r"\\(?:text|cdot|times)", " ", text))
    scale, fillers = 1, set(map(_stem, FILLERS))
    others: set[str] = set()
    factors: list[tuple[str, int]] = []
    sign, power, after_unit = 1, 1, False
    for place, token in enumerate(tokens):
        lower, symbol = token.lower(), symbol_of(token)
        # These are no units in "5 in total" and "3个玉米".
        is_preposition = lower == "in" and tokens[place + 1 : place + 2] not in ([], ["/"])
        is_preposition = is_preposition and tokens[place + 1][0].isalpha()
        if is_preposition or (others and sign > 0 and _is_chinese(token)):
            symbol = None
        exponent = int(re.sub(r"[^-\d]", "", token)) if token[-1].isdecimal() else 0
        if not place and lower.removesuffix("s") in SCALES:
            scale = SCALES[lower.removesuffix("s")]
        elif after_unit and (exponent := exponent or POWERS_AFTER.get(lower, 0)):
            factors[-1] = factors[-1][0], factors[-1][1] * exponent
        elif lower in PER or (lower in ("a", "an", "each", "every") and place and not symbol):
            sign = -1
        elif lower in POWERS_BEFORE and place + 1 < len(tokens):
            power = POWERS_BEFORE[lower]
        elif symbol:
            factors.append((symbol, sign * power))
            power = 1
        elif token[0].isalpha():
            others |= set(map(_stem, token if _is_chinese(token) else [lower])) - fillers
        after_unit = bool(symbol and factors)
    units: Counter[str] = Counter()
    for symbol, exponent in factors:
        for part, times in COMPOUNDS.get(symbol, {symbol: 1}).items():
            units[part] += exponent * times
    written = [_stem(token.lower()) for token in tokens if token.isalpha()]
    return Words(scale, dict(units), others, written)


def agree(ours: Words, theirs: Words) -> bool:
    """Return whether two values' words can mean the same. Either side may say less, or nothing."""
    if not all(side.units or side.others for side in (ours, theirs)):
        return True
    if _abbreviates(ours, theirs) or _abbreviates(theirs, ours):
        return True
    if {" ".join(side.written) for side in (ours, theirs)} in SECOND_MEANINGS:
        return True
    if not _same_units(ours.units, theirs.units):
        return False
    if ours.others and theirs.others:
        # We cannot tell whether words in two languages mean the same.
        languages = {_is_chinese(max(side.others)) for side in (ours, theirs)}
        return len(languages) > 1 or ours.others <= theirs.others or theirs.others <= ours.others
    return bool(ours.units and theirs.units)


def _abbreviates(short: Words, long: Words) -> bool:
    """Return whether a word that we do not know is the other's initials, as "rpm" may be."""
    initials = "".join(word[0] for word in long.written)
    return not short.units and len(initials) > 1 and short.written == [_stem(initials)]


def _same_units(ours: dict[str, int], theirs: dict[str, int]) -> bool:
    if {*ours, *theirs} & {"C", "F", "K"}:  # "25 degrees" may be any temperature
        if {"deg": 1} in (ours, theirs):
            return True
        ours, theirs = (
            {unit: side[unit] for unit in side.keys() - {"deg"}} for side in (ours, theirs)
        )
    if ours == theirs:
        return True
    # "5 dollars" answers a question of dollars per hour, though "5 m" is no speed.
    (top, bottom), (other_top, other_bottom) = map(_fraction, (ours, theirs))
    if bottom and other_bottom:
        return bottom == other_bottom and not (top and other_top)
    is_implied = top.keys() <= MONEY or {*bottom, *other_bottom} <= LONG_TIMES
    return is_implied and top == other_top


def _fraction(units: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    top = {unit: power for unit, power in units.items() if power > 0}
    return top, {unit: power for unit, power in units.items() if power < 0}


def _stem(word: str) -> str:
    """Return what a noun's singular and plural share."""
    word = SYNONYMS.get(word, word.removesuffix("'s"))
    return re.sub(r"(?<=..)(?:ies|ie|y|ves|ve|fe|f|es|e|(?<!s)s)$", "", word)
