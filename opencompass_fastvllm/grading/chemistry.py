"""Compares chemical formulas, which algebra would misread: N2O is not NO2, nor Co CO."""

import re

_ELEMENTS = (
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se "
    "Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb "
    "Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm"
)
_ELEMENT = rf"(?:{'|'.join(_ELEMENTS.split())})(?![a-z])"
_COUNT = r"(?:[2-9]|[1-9]\d+)?"
_GROUPS = rf"\d*(?:[(\[]*{_ELEMENT}{_COUNT}(?:[])]{_COUNT})*)+"
SPECIES = re.compile(rf"(?!\([A-Z]\)){_GROUPS}(?:·\d*H2O)?[-+]?")
# A formula in a sentence, whose counts are no numbers of their own.
IN_PROSE = (
    rf"(?<![A-Za-z\d])(?=[A-Za-z(]{{2,8}}\)?\d|[A-Za-z(]{{1,8}}\)?[₀-₉])"
    rf"(?:{_ELEMENT}[\d₀-₉]{{0,2}}|\((?:{_ELEMENT}[\d₀-₉]?){{1,4}}\)[\d₀-₉]){{1,12}}(?![A-Za-z\d])"
)
LAYOUT = re.compile(r"\\(?:text|ce|uparrow|downarrow)|[{}_ ↑↓]|\((?:aq|[slg])\)")
ARROW = re.compile(r"\\(?:(?:long)?rightarrow|to|rightleftharpoons)|->|[→⟶⇌=]")
CODE = re.compile(r"[A-Za-z\d]*[A-Za-z]\d[A-Za-z\d]*")


def same_formula(answer: str, reference: str) -> bool | None:
    """Compare substances, reactions, or codes such as "B12". Return None for anything else."""
    flat = [_flat(side) for side in (answer, reference)]
    ours, theirs = map(_species, flat)
    if ours and theirs:
        return ours == theirs
    if CODE.fullmatch(reference) and re.fullmatch(r"[A-Za-z][A-Za-z]\^\d|[A-Za-z\d]+", flat[0]):
        return flat[0].replace("^", "").lower() == reference.lower()
    return None


def _flat(text: str) -> str:
    return re.sub(r"\^(?=\d?[-+](?!\d))", "", LAYOUT.sub("", text)).replace(r"\cdot", "·")


def _species(text: str) -> list[list[str]] | None:
    """Return the substances on each side of a reaction, or None if the text is not chemistry."""
    sides = [sorted(re.split(r"\+(?=[\dA-Z(\[])", side)) for side in ARROW.split(text)]
    every = [species for side in sides for species in side]
    # "P = VI" and "2V" are algebra.
    is_counted = re.search(r"[A-Za-z)]\d|[a-z]", "".join(every))
    is_plain = len(every) == 1 and text.isalpha()
    return sides if (is_counted or is_plain) and all(map(SPECIES.fullmatch, every)) else None
