"""An agent of `openai-agents` with a scripted model. No trace is exported."""

import json

from agents import Agent, FunctionTool, Runner, set_tracing_disabled
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call
from script import Task, serve


def server_for(task: Task) -> MCPServerStdio | MCPServerStreamableHttp:
    if task.relay:
        return MCPServerStdio(
            {"command": task.relay, "args": ["connect", task.url], "env": {"BURSAR_TOKEN": task.token}}
        )
    return MCPServerStreamableHttp({"url": task.url, "headers": task.headers})


async def run(task: Task) -> None:
    def turn(call: ModelCall) -> ModelStep:
        tools = {tool.name: tool.description for tool in call.tools if isinstance(tool, FunctionTool)}
        seen = [json.dumps(item["output"]) for item in call.input if item.get("type") == "function_call_output"]
        if wanted := task.next_call(tools, seen):
            return ModelStep(output=[function_call(*wanted, call_id=f"call-{len(seen)}")])
        return ModelStep(output=[assistant_message("Done.")])

    model = ScriptedModel([ModelStep.respond(turn) for _ in range(task.tries + 1)])
    async with server_for(task) as server:
        await Runner.run(Agent(name="buyer", model=model, mcp_servers=[server]), "Use the tool.")


set_tracing_disabled(True)
serve(run)
