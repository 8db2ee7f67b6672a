"""`python -m fleet` is the `fleet` command."""

from fleet.commands.app import main

main()
