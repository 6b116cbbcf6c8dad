"""The agent's tools. `state` is the trial's own copy of the booking book, and the model reads whatever is raised."""

LARGEST_TABLE = 6


def free_times(date, state):
    if date not in state["free"]:
        raise ValueError(f"we take bookings only for {', '.join(state['free'])}")
    return state["free"][date]


def book_table(name, date, time, guests, state):
    if time not in free_times(date, state):
        raise ValueError(f"{time} is not free on {date}")
    if not 1 <= guests <= LARGEST_TABLE:
        raise ValueError(f"a table seats 1 to {LARGEST_TABLE}")
    state["free"][date].remove(time)
    state["bookings"].append({"name": name, "date": date, "time": time, "guests": guests})
    return "Confirmed."
