"""Which columns and fields hold a person's name, address or date of birth, by their headers and their values."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from evalrunner.build.formats import parsed_if_json
from evalrunner.records import Json

# Headers are compared in lower case, with only their letters.
_PERSON = (
    "(?:requeste[rd]|requestor|submitter|reporter|assignee|customer|cust|client|contact|user|sender|recipient|author"
    "|agent|caller|patient|member|passenger|traveller|traveler|guest|employee|student|holder|owner|visitor|buyer|lead"
    "|applicant|person|teammate|subscriber|creator|beneficiary|payee|from|createdby|openedby|assignedto|requestedfor)s?"
)
_NAME = re.compile(
    rf"(?:{_PERSON}(?:display)?|first|last|middle|full|given|family|sur|maiden|nick|legal|preferred|your|fore|billing"
    r"|shipping|shipto|billto|supplied|^web|^f|^l|^vor|^nach)name$|name(?:first|last|oncard)$"
    r"|^(?:nom|prenom|nombre|apellidos?|nome|cognome)$"
)
_NOT_A_PERSON = re.compile(
    r"(?:product|tool|file|function|model|repo|company|organi[sz]ation|project|brand)[a-z]*name$"
)
_PERSON_HEADER = re.compile(rf"(?:ticket|case|primary|end|assigned)?{_PERSON}")
_ADDRESS = re.compile(
    r"(?:address|addr|street(?:name)?|zip|zipcode|postcode|postalcode|shipto|billto|adresse|anschrift|strasse|direccion"
    r"|^plz)(?:line)?$"
)
_OTHER_ADDRESS = re.compile(r"(?:mail|(?<!sh)ip|ipv|mac|web|site|wallet|remote|server|host|contract|memory)addr|^gzip")
_BIRTH = re.compile(r"(?:dateofbirth|birthdate|birthday|^born|^dob|dob$|geburtsdatum|nacimiento|naissance)")
_BESIDE_A_NAME = frozenset({"email", "emailaddress", "phone", "phonenumber", "dob", "dateofbirth", "birthdate"})
_NOBODY = re.compile(
    r"(?i)(?:.*[\s_-])?(?:support|team|agent|bot|assistant|admin|system|customer|user|visitor|services?|desk)[\s\d]*"
    r"|guest|unknown|unassigned|anonymous|none|null|n/a"
)
_EMAIL = re.compile(r"[<(]?[^\s<(]{1,64}@\S+")


def folded(text: str) -> str:
    """In lower case and without accents, as people often type a name."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def personal_values(row: Json) -> Iterator[tuple[str, str]]:
    """Each NAME, ADDRESS and BIRTH_DATE with its value: in the columns, and in the data or JSON text within them."""
    waiting: list[tuple[str | None, Any]] = [(None, row)]
    for parent, value in waiting:
        if isinstance(value := parsed_if_json(value), list | tuple):
            waiting += [(parent, item) for item in value]
        elif isinstance(value, dict):
            waiting += [(_letters(str(key)), item) for key, item in value.items()]
            for key, item in value.items():
                header = _with_context(_letters(str(key)), parent, value)
                for text in item if isinstance(item, list) else [item]:
                    yield from _personal(header, text)


def _with_context(header: str, parent: str | None, record: Json) -> str:
    """A bare `name` is a person's as a column, or among a person's fields. Elsewhere it is a tool's or a product's."""
    if header == "name":
        is_a_persons = parent is None or _PERSON_HEADER.fullmatch(parent) or record.get("role") == "user"
        return "fullname" if is_a_persons or not _BESIDE_A_NAME.isdisjoint(map(_letters, map(str, record))) else header
    if parent and header in ("first", "last", "full", "given", "family", "line"):
        return parent + header if header == "line" else header + parent
    return header


def _personal(header: str, value: Any) -> Iterator[tuple[str, str]]:
    kind = _kind_of(header)
    if not kind or isinstance(value, bool) or not isinstance(value, str | int) or parsed_if_json(value) is not value:
        return
    text = _EMAIL.sub("", str(value)[:300]).strip(" \t\r\n\"'")  # as in Jo Bloggs <jo@example.com>
    if "://" in text or re.search(r"\[[A-Z_]+_\d+\]", text):  # a link, or redacted already
        return
    if kind in ("NAME", "PERSON"):
        if _is_a_name(text, is_announced=kind == "NAME"):
            yield "NAME", text
    elif re.search(r"\d|\w\s\w|[^\x00-\xff]", text) and not re.fullmatch(r"(?:\d+\.){3}\d+", text):
        yield kind, text


def _is_a_name(text: str, *, is_announced: bool) -> bool:
    """A column such as `Customer` may as well hold an id, or what the customer said."""
    words = text.split()
    if not (0 < len(words) <= 6 and any(map(str.isalpha, text))) or _NOBODY.fullmatch(text):
        return False
    is_written_as_one = not (words[0][0].islower() or words[-1][0].islower() or re.search(r"[\d_?!]|\w{3}\.$", text))
    return is_announced or is_written_as_one


@lru_cache(maxsize=4096)
def _kind_of(header: str) -> str | None:
    if _NAME.search(header) and not _NOT_A_PERSON.search(header):
        return "NAME"
    if _ADDRESS.search(header) and not _OTHER_ADDRESS.search(header):
        return "ADDRESS"
    if _BIRTH.search(header):
        return "BIRTH_DATE"
    return "PERSON" if _PERSON_HEADER.fullmatch(header) else None


@lru_cache(maxsize=4096)
def _letters(header: str) -> str:
    return re.sub(r"__c$|\((?:optional|required)\)|[^a-z]", "", folded(header[:200]))
