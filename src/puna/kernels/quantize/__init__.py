"""From floats to the bytes of a format.

Each lane works on a block of its own, from the first load to the last store. So no sum crosses lanes, and a
block's bytes depend on nothing but its numbers and their importance. There is no fused multiply-add here,
which keeps them the same on the CPUs that lack it.
"""
