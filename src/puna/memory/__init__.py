"""Which pages of the cache hold what, as bookkeeping on integers."""
