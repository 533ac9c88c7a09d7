"""The command line."""


def main() -> None:
    from meshwb.workbench.cli.app import run

    run()
