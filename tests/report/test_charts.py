from evalrunner.report.charts import Chart, Point, Series, lay_out


def test_close_token_counts_do_not_give_ticks_with_one_label():
    chart = Chart("Output tokens", [Series("a", [Point(5.5, 0.6), Point(6.1, 0.1)])])

    assert [label for _, label in lay_out(chart).x_ticks] == ["5", "6", "7"]
