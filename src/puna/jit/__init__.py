"""The kernel language, and the compiler that turns it into machine code for this CPU.

A kernel is a Python function. Running it once on recording values yields its code:

    def double(values: Floats, count: Int) -> None:
        for start in loop(0, count, LANES):
            values[start] = 2 * values.vector(start)
"""
