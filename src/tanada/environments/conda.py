"""Solves and installs conda packages. It runs as a program, since rattler's threads can abort an interpreter's exit."""

from __future__ import annotations

import asyncio
import json
import os
import sys


async def _install(prefix: str, channels: list[str], specs: list[str]) -> None:
    import rattler

    sources = [os.path.expandvars(channel) for channel in channels]
    records = await rattler.solve(
        sources,
        specs,
        virtual_packages=rattler.VirtualPackage.detect(),
        # Most conda files were written for conda's default, which takes from a later channel if it must.
        channel_priority=rattler.ChannelPriority.Disabled if len(channels) > 1 else rattler.ChannelPriority.Strict,
        add_pip_as_python_dependency=True,
    )
    print(f"Installing {len(records)} conda packages", flush=True)
    await rattler.install(records, prefix, execute_link_scripts=True, show_progress=False)


def main() -> None:
    status = 0
    try:
        asyncio.run(_install(*json.loads(sys.argv[1])))
    except Exception as error:
        print(error, flush=True)
        status = 1
    os._exit(status)


if __name__ == "__main__":
    main()
