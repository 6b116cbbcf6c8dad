"""An extractor with no model. It knows only the usual form of an address: number and street, city, state and ZIP."""

import re


def extract(input):
    *before, city, last = [part.strip() for part in input.split(",")]
    state, _, zip_code = last.partition(" ")
    found = {"city": city, "state": state, "zip": zip_code}
    if before and (street := re.fullmatch(r"(?:(\d+) )?(.+)", before[0])):
        found |= {"number": street[1], "street": street[2]}
    return found
