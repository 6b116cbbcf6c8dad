import unittest

from timesheet import gaps


class Gaps(unittest.TestCase):
    def test_around_unsorted_and_nested_spans(self):
        self.assertEqual(gaps([(60, 70), (10, 40), (20, 30)], 0, 100), [(0, 10), (40, 60), (70, 100)])

    def test_spans_that_reach_outside(self):
        self.assertEqual(gaps([(0, 20), (200, 300)], 10, 100), [(20, 100)])

    def test_all_or_nothing(self):
        self.assertEqual([gaps([], 0, 9), gaps([(0, 5), (5, 9)], 0, 9)], [[(0, 9)], []])
