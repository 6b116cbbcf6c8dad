"""From an agent harness's event log to a scorecard. It imports nothing, since apps load `log` through it."""
