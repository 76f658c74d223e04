"""`python -m puna` is the same as `puna`."""

from puna.cli import main

main()
