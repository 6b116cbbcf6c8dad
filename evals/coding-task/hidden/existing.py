import unittest

from timesheet import merge_spans, parse_duration


class Timesheet(unittest.TestCase):
    def test_minutes_and_seconds(self):
        self.assertEqual([parse_duration("15m"), parse_duration("90s")], [900, 90])

    def test_a_bare_number_is_refused(self):
        self.assertRaises(ValueError, parse_duration, "15")

    def test_spans_that_touch_are_joined(self):
        self.assertEqual(merge_spans([(0, 10), (10, 20), (30, 40)]), [(0, 20), (30, 40)])
