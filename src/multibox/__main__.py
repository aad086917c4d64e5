"""`python -m multibox`, which is also how `torchrun` starts it."""

from multibox.cli.main import main

main()
