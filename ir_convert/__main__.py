"""`python -m ir_convert` is the `irconv` command."""

from ir_convert.cli import main

main(prog_name="irconv")
