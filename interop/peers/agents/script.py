"""What the three frameworks' agents share: the tasks that they are given, and the model's part, which is scripted.

Each line of standard input is a task, for one run of an agent. Each line of standard output says how that run went.
"""

import asyncio
import json
import re
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from urllib.parse import urlparse


@dataclass
class Task:
    url: str
    token: str
    description: str
    """How the tool's description starts. The model knows its name only from the list."""
    arguments: dict[str, str]
    tries: int
    timeout: float | None = None
    """Seconds, in place of the framework's default."""
    relay: str | None = None
    """The `bursar` binary, if the gateway is reached through `bursar connect`."""
    seen: list[str] = field(default_factory=list)
    """What the framework has told the model of each call."""

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def next_call(self, descriptions: dict[str, str], seen: list[str]) -> tuple[str, dict[str, str]] | None:
        """The model's turn: the tool to call and its arguments, or None once it has a result or has tried enough.

        It follows the advice to wait for an approval, if it has been given a tool for that, and the advice to stop.
        """
        self.seen = seen
        if len(seen) == self.tries or any("Result of run" in text for text in seen):
            return None
        awaited = re.search(r"appr_[0-9a-f]{24}", seen[-1]) if seen and "bursar_approval" in seen[-1] else None
        if awaited and "bursar_approval" in descriptions:
            return "bursar_approval", {"id": awaited[0]}
        if seen and "do not keep asking" in seen[-1]:
            return None
        (name,) = (name for name, description in descriptions.items() if description.startswith(self.description))
        return name, self.arguments


def serve(run: Callable[[Task], Coroutine[None, None, None]]) -> None:
    for line in sys.stdin:
        task, error = Task(**json.loads(line)), None
        if urlparse(task.url).hostname != "127.0.0.1":
            sys.exit("the URL must be on 127.0.0.1")
        try:
            asyncio.run(run(task))
        except Exception as raised:  # noqa: BLE001 (the test judges whatever ends a run)
            error = repr(raised)
        print(json.dumps({"seen": task.seen, "error": error}), flush=True)
