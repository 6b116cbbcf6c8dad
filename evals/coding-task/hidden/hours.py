import unittest

from timesheet import parse_duration


class Hours(unittest.TestCase):
    def test_parts_add_up(self):
        self.assertEqual([parse_duration(text) for text in ("2h", "1h30m", "2h5s", "1h1m1s")], [7200, 5400, 7205, 3661])

    def test_anything_else_is_refused(self):
        for text in ("", "h", "30m1h", "1h1h", "1h30", "1d"):
            with self.subTest(text):
                self.assertRaises(ValueError, parse_duration, text)
