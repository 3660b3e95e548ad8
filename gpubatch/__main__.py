import atexit
import gc


def main() -> None:
    # Imports make a million objects and little garbage. Collecting among them, as they are made
    # and again at exit, would take a third of a small job.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from gpubatch.cli.app import app

    app(prog_name="gpubatch")


if __name__ == "__main__":
    main()
