"""The lifecycle of a lab process, which runs until a stop signal or until its child command exits."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from berth.api.errors import InputError
from berth.lab.listeners import Addresses, open_listeners
from berth.lab.realtime import RealTimeEngine

_STOP_SIGNALS = [stop_signal for stop_signal in signal.Signals if stop_signal.name in ("SIGINT", "SIGTERM", "SIGHUP")]


async def run_lab(
    engine: RealTimeEngine, port: int, command: Sequence[str], on_ready: Callable[[Addresses], None]
) -> int:
    """Run the lab and return the exit status of `command`, or 0 without one. An engine exception is re-raised."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for stop_signal in _STOP_SIGNALS:
        if signal.getsignal(stop_signal) is not signal.SIG_IGN or stop_signal is signal.SIGINT:  # honor nohup
            signal.signal(stop_signal, lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number))
    async with open_listeners(engine, port) as addresses:
        on_ready(addresses)
        engine_task = asyncio.create_task(engine.run())
        exit_task = asyncio.create_task(_run_command(command, addresses, signals) if command else signals.get())
        await asyncio.wait((engine_task, exit_task), return_when=asyncio.FIRST_COMPLETED)
        if engine_task.done():
            engine_task.result()
        engine.save_events()
        return exit_task.result() if command else 0


async def _run_command(command: Sequence[str], addresses: Addresses, signals: asyncio.Queue[int]) -> int:
    try:
        child = await asyncio.create_subprocess_exec(*command, env=os.environ | addresses.build_environment())
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    forwarding_task = asyncio.create_task(_forward_signals(signals, child))
    try:
        status = await child.wait()
    finally:
        forwarding_task.cancel()
        if child.returncode is None:
            child.terminate()
    return 128 - status if status < 0 else status  # the shell's convention for termination by a signal


async def _forward_signals(signals: asyncio.Queue[int], child: asyncio.subprocess.Process) -> None:
    while True:
        number = await signals.get()
        if number != signal.SIGINT or not sys.stderr.isatty():  # a terminal sends Ctrl-C to the child too
            with suppress(ProcessLookupError, ValueError):  # on Windows only the console can send SIGINT
                child.send_signal(number)
