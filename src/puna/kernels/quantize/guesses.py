"""Where the search for a group's scale starts, by format.

From a fine grid, each guess in turn was the one that most lowered the error on trained weights, with and
without an importance matrix. A list ends where one more would gain under half a percent.
"""

_UNEVEN = (-128, 114, -108, -122, -136, 124, 90, 110, -86, -146)

# For formats with no offset: the level at which to put the largest weight. It need not be one that exists.
TARGETS: dict[str, tuple[float, ...]] = {
    "Q3_K": (-4.1, -3.2, -4.6, -3.8, -6.0, 4.5, -3.0, -4.3),
    "Q4_0": (-8.1, -7.2, -8.8, -7.8, -8.4, -9.9, -6.1, -6.9),
    "Q5_0": (-16.1, -15.1, -14.0, -16.6, -15.8, -13.0, -17.8, -11.1),
    "Q6_K": (-32, -31, -30, -29, -28, -27, -26, -25, -32.5, -24.1),
    "IQ4_NL": _UNEVEN,
    "IQ4_XS": _UNEVEN,
    "IQ2_XXS": (36.6, 41.5, 47.1, 53.4, 60.6, 68.8),
}

_SIXTEEN_LEVELS = (
    (0.2, 0.2), (-0.2, 0.4), (0.4, -0.2), (0, -1), (0, 0), (-1, -1),
    (0, 0.2), (0.4, 0), (-0.2, -0.8), (0.2, -1.2), (0.8, 0), (0, -0.2),
)  # fmt: skip
_THIRTY_TWO_LEVELS = (
    (0, 0), (0.2, -0.8), (-1, -1), (0.2, -0.2), (-0.2, 0.2), (0, -1.2),
    (-0.2, -0.8), (0.4, 0.2), (-1.2, -0.8), (0, 0.6),
)  # fmt: skip

# For the others: how many levels the least weight lies below the first, and the greatest above the last.
OVERHANGS: dict[str, tuple[tuple[float, float], ...]] = {
    "Q2_K": ((0.2, 0.2), (0.6, 0), (0, 0.4), (0.4, 0.2), (0, 0.8), (0.2, -0.8), (0.2, 0.4), (0.2, -0.2)),
    "Q4_1": _SIXTEEN_LEVELS,
    "Q4_K": _SIXTEEN_LEVELS,
    "Q5_1": _THIRTY_TWO_LEVELS,
    "Q5_K": _THIRTY_TWO_LEVELS,
}
