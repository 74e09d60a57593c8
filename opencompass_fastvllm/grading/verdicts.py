"""Reads the choice of an output that calls each option right or wrong in turn."""

import re

BETWEEN_LETTERS = (
    r"(?:[)）]? ?(?:[,，、;&和与及]|,? ?and) ?(?:[Oo]ption |选项)?[(（]?|[)）] ?[(（]| ?)"
)
OF_OPTIONS = r"[)）]? ?[两三]?个?选?项?的?(?:说法|叙述|表述|描述)? ?[均都也]?"
DISMISSAL = (
    r"(?:\)? (?:is|are) (?:both |all |\w+ly )?(?:wrong|incorrect|not (?:correct|right|the answer))"
    rf"|{OF_OPTIONS}(?:是?错|不|有误|排除))"
)
APPROVAL = r"是?(?:正确|对(?= ?(?:[的，。；,.;\n]|$)))"
# This picks an option even if the question asks which one is false.
FITTING = r"(?:[，,]? ?(?:正确|错误)[，,] ?但?)?(?:最?符合题[意目干]|当选)"
ENGLISH_APPROVAL = r"\)? (?:is|are) (?:both |all |also )?(?:correct|right|true)\b"


def approved_letters(text: str, any_letter: str, several: bool) -> str | None:
    """Return the letters that are called right, if that is one, or the question has `several`."""
    # A line break may fall inside a Chinese sentence. A comma parts one verdict from the next.
    text = re.sub(r"(?<=[一-鿿])\s(?=[一-鿿])|(?<=[A-Z])\n(?=选?项)", "", text)
    group = rf"(?<![A-Za-z])({any_letter}(?:(?!，){BETWEEN_LETTERS}{any_letter}){{0,9}})"
    entry = (
        rf"(?m:^)(?:- )?({any_letter}) ?(?:[.、:：]|选?项)(?:(?!\n[A-Z])[^A-J]){{0,400}}?[，,。]"
    )
    patterns = [
        rf"(?:错误|不正确)的(?:选项|说法|一项)?[是为][:：]? ?{group}[。.]?$",
        rf"{group}{OF_OPTIONS}{FITTING}",
        rf"{group}{OF_OPTIONS}{APPROVAL}|{entry} ?故?正确(?:[。；;.]|(?m:$))",
    ]
    if several:
        picking = r"(?:(?:correct|right|true) \w+ are|(?<!not )(?:choose|select|pick))"
        patterns.append(rf"{picking}:?\s(?:[Oo]ptions? )?\(?{group}\)?(?:\.|$)")
        patterns.append(group + ENGLISH_APPROVAL)
    for pattern in patterns:
        named = " ".join(
            found[found.lastindex or 0]
            for found in re.finditer(pattern, text)
            if not re.search(
                r"(?:若|如果|假设|是否|[Ii]f )(?:选项)? ?$", text[: found.start()][-8:]
            )
        )
        if letters := letters_in(named):
            return letters if several or len(letters) == 1 else None
    return None


def letters_in(listing: str) -> str:
    return "".join(sorted(set(re.findall(r"[A-Z](?![a-z])", listing))))
