from filter.cli import main

main(prog_name="filter")
