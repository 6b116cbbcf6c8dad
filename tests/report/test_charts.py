from evalrunner.report.charts import LETTER, LINE, Chart, Point, Series, lay_out
from evalrunner.report.text import seconds


def test_close_token_counts_do_not_give_ticks_with_one_label():
    chart = Chart("Output tokens", [Series("a", [Point(5.5, 0.6), Point(6.1, 0.1)])])

    assert [label for _, label in lay_out(chart).x_ticks] == ["5", "6", "7"]


def test_ticks_never_repeat_a_label_or_run_into_each_other():
    def labels(show):
        chart = Chart("Latency", [Series("a", [Point(0.0001, 0.6), Point(0.0006, 0.1)])], show)
        return [label for _, label in lay_out(chart).x_ticks]

    assert labels(seconds) == ["<1 ms"]
    assert labels("{:.6f} seconds".format) == ["0.000100 seconds", "0.000300 seconds", "0.000500 seconds"]


def test_the_labels_of_two_close_points_do_not_read_as_one_number():
    points = [Point(0, 0), Point(100, 1), Point(50, 0.5, label="5"), Point(53, 0.5, label="6")]

    five, six = (point.label_at for point in lay_out(Chart("Cost", [Series("", points)])).series[0].points[2:])

    assert abs(five[0] - six[0]) >= 2 * LETTER or abs(five[1] - six[1]) >= LINE
