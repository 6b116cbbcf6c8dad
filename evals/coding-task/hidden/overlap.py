import unittest

from timesheet import merge_spans


class Overlap(unittest.TestCase):
    def test_spans_inside_another(self):
        self.assertEqual(merge_spans([(0, 90), (10, 20), (30, 40)]), [(0, 90)])

    def test_unsorted_spans_are_left_as_they_were(self):
        spans = [(50, 60), (0, 10), (5, 20)]
        self.assertEqual(merge_spans(spans), [(0, 20), (50, 60)])
        self.assertEqual(spans, [(50, 60), (0, 10), (5, 20)])
