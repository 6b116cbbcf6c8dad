from evalrunner.graders import NamedGrader
from evalrunner.records import Case, Reply


def grade(type, output, expected=None, vars=None, input=None, **options):
    case = Case("case", input, expected=expected, vars=vars or {})
    return NamedGrader({"type": type, **options}).grade_now(case, Reply(output))
