import atexit
import gc
import sys


def _spare_imports() -> None:
    """Imports make a million objects and little garbage. Searching it is a third of a small job."""
    modules = 0

    def freeze_after_imports(phase: str, _details: object) -> None:
        nonlocal modules
        if phase == "start" and len(sys.modules) > modules:
            modules = len(sys.modules)
            gc.freeze()

    gc.set_threshold(50_000)
    gc.callbacks.append(freeze_after_imports)
    atexit.register(gc.freeze)


def main() -> None:
    _spare_imports()
    from gpubatch.cli.app import app

    app(prog_name="gpubatch")


if __name__ == "__main__":
    main()
