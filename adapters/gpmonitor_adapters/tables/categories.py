"""Merges category labels that differ only in letter case, unless the case is significant."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from gpmonitor.adapter import format_list
from gpmonitor_adapters.tables.table import Column, format_cell, normalize_name

# Without the actinides, so that CU is a spelling of Cu and NO one of No.
_ELEMENT = (
    "A[glrsu]|B[aeir]?|C[adelorsu]?|Dy|E[ru]|Fe?|G[ade]|H[efgo]?|I[nr]?|Kr?|L[aiu]|M[gno]"
    "|N[abdei]?|Os?|P[bdrt]?|R[behu]|S[bceimnr]?|T[abeilm]|V|W|Xe|Yb?|Z[nr]"
)
# CS2CO3 and CSF are spellings of cesium salts.
_FORMULA = re.compile(rf"(?!CS(?!2$))({_ELEMENT}|[\d().+-])+")
# In SMILES, lowercase atoms are aromatic, so they occur only with a pair of ring-closure digits.
_CYCLIC_SMILES = re.compile(r"(?=.*(\d)\D.*\1)(\[[^\]]+\]|Cl|Br|[BCNOPSFIbcnops\d()=#%@+./\\:*-])+")


def parse_categories(column: Column) -> tuple[list[str], list[str]]:
    """Return each cell's category label, and notes on the labels that resemble each other."""
    labels = [format_cell(cell) for cell in column.cells]
    counts = Counter(labels)
    is_smiles = "smiles" in normalize_name(column.name)
    canonical: dict[str, str] = {}
    notes = []
    for spellings in _group_labels(counts, str.casefold):
        if not is_smiles and not _is_case_significant(spellings):
            canonical |= dict.fromkeys(spellings, max(spellings, key=counts.__getitem__))
            notes.append(f"In {column.name}, {_format_labels(spellings)} are one category.")
    labels = [canonical.get(label, label) for label in labels]
    notes += [
        f"In {column.name}, {_format_labels(spellings)} are different categories. If they are "
        "one category, use one spelling."
        for spellings in _group_labels(labels, lambda label: normalize_name(label).rstrip("."))
    ]
    return labels, notes


def _group_labels(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """Return the groups of two or more distinct labels that share a key."""
    groups = defaultdict(list)
    for label in sorted(set(labels) - {""}):
        groups[key(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]


def _is_case_significant(spellings: Sequence[str]) -> bool:
    """Return whether two spellings are valid formulas (Co, CO) or valid SMILES."""
    return any(
        sum(bool(pattern.fullmatch(spelling)) for spelling in spellings) > 1
        for pattern in (_FORMULA, _CYCLIC_SMILES)
    )


def _format_labels(labels: Sequence[str]) -> str:
    return format_list([repr(label) for label in labels])
