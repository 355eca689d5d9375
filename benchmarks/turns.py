"""Timing rivals in turns, for the benchmarks that compare them on one card."""

import statistics

import numpy as np


def in_turns(measure, calls, rounds):
    """Each round starts with another call, as a card that warms up favours the first."""
    times = [[] for _ in calls]
    for turn in range(rounds):
        for index in np.roll(range(len(calls)), turn):
            times[index].append(measure(calls[index]))
    return [statistics.median(each) for each in times]
