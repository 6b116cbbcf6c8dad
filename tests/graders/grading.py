from evalrunner.graders import NamedGrader
from evalrunner.records import Case, Reply


def grade(type, output, expected=None, vars=None, **options):
    case = Case("case", expected=expected, vars=vars or {})
    return NamedGrader({"type": type, **options}).grade_now(case, Reply(output))
