"""The entry point of the `sre-copilot` command.

It imports almost nothing at the top, so that Ctrl+C is handled from the first moment.
"""

import atexit
import gc
import os
import sys

# Loading makes many objects and little garbage, so a short command ends before it collects any.
_ALLOCATIONS_BEFORE_FIRST_COLLECTION = 1_000_000
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_EXIT_INTERRUPTED = 130
_PIPE_BYTES = 64 * 1024


def main() -> None:
    """Prepare the interpreter for a quick start, and run the command line."""
    exit_codes: list[int] = []
    # It is registered first, so it runs after every library's own clean-up.
    atexit.register(_skip_teardown, exit_codes)
    try:
        sys.unraisablehook = _handle_unraisable_error
        _put_own_packages_first()
        _postpone_garbage_collection()
        from copilot.cli import streams
        from copilot.domain.stack import call_with_stack_room

        streams.install_safe_streams()
        call_with_stack_room(_run_command_line)
    except KeyboardInterrupt:
        _report_interrupt()
        sys.exit(_EXIT_INTERRUPTED)
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_codes.append(request.code)
        raise


def _skip_teardown(exit_codes: list[int]) -> None:
    """End the process without freeing thousands of modules, if the command ended in good order."""
    if not exit_codes:
        return
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        # Python reports a stream that is broken.
        return
    os._exit(exit_codes[0])


def _put_own_packages_first() -> None:
    # `tools` and `policies` are common names. With PYTHONPATH=. another project's packages could
    # load instead of these.
    package_folder = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
    sys.path.insert(0, os.path.dirname(package_folder))  # noqa: PTH120


def _postpone_garbage_collection() -> None:
    def collect_at_usual_rate(phase: str, details: object) -> None:
        # A server chooses its own rate.
        if gc.get_threshold()[0] == _ALLOCATIONS_BEFORE_FIRST_COLLECTION:
            gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        gc.callbacks.remove(collect_at_usual_rate)

    gc.set_threshold(_ALLOCATIONS_BEFORE_FIRST_COLLECTION)
    gc.callbacks.append(collect_at_usual_rate)


def _run_command_line() -> None:
    """Run the command. Raise `KeyboardInterrupt` for any error that follows Ctrl+C.

    A library that is interrupted while it loads can raise an error of its own in place of that.
    """
    import signal

    # Python writes each signal's number to this pipe. A handler of our own would stop asyncio
    # from cancelling its tasks on Ctrl+C.
    signals_received, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer, warn_on_full_buffer=False)
    try:
        from copilot.cli.main import cli

        cli(prog_name="sre-copilot")
    except Exception as error:
        signal.set_wakeup_fd(-1)
        os.close(signal_writer)
        if signal.SIGINT in os.read(signals_received, _PIPE_BYTES):
            raise KeyboardInterrupt from error
        raise


def _handle_unraisable_error(unraisable: "sys.UnraisableHookArgs") -> None:
    """Exit if Ctrl+C came in a finalizer, where Python would print a traceback and continue."""
    if not isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    _report_interrupt()
    # No exception can leave a finalizer. The ledger is made to survive a sudden exit.
    os._exit(_EXIT_INTERRUPTED)


def _report_interrupt() -> None:
    if sys.stderr:
        print("sre-copilot: interrupted.", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
