"""`vidx mcp`, through the official client."""

import asyncio
import json
import os
from pathlib import Path

import mcp
import pytest
from support import VIDX_EXECUTABLE, draw_scene, run_and_get_column, run_vidx


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_client_lists_and_calls_the_tools(small_clip, mode, version):
    for seed in range(4):
        draw_scene(seed, path=f"photos/{seed}.jpg")
    draw_scene(2, path="new/query.jpg")
    run_vidx(f"add p photos -s extract.kind=onnx -s extract.model={small_clip[2]}")
    server = mcp.StdioServerParameters(
        command=str(VIDX_EXECUTABLE), args=["mcp", "p", "--allow", "new"], env=dict(os.environ)
    )

    async def get_result_names(client, tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert json.loads(result.content[0].text) == result.structured_content
        return [hit["name"] for hit in result.structured_content["results"]]

    async def run_session():
        async with mcp.Client(server, mode=mode) as client:
            assert client.protocol_version == version
            listed_tools = [
                (tool.name, tool.input_schema) for tool in (await client.list_tools()).tools
            ]
            printed_tools = [tool["function"] for tool in json.loads(run_vidx("tools").stdout)]
            assert listed_tools == [(tool["name"], tool["parameters"]) for tool in printed_tools]
            assert await get_result_names(
                client, "search_by_text", text="a cat"
            ) == run_and_get_column("query p --text 'a cat'", "name")
            assert await get_result_names(client, "search_by_image", path="new/query.jpg", k=1) == [
                "2.jpg"
            ]
            assert await get_result_names(client, "find_similar", id=1) == run_and_get_column(
                "query p --id 1", "name"
            )
            assert (await client.call_tool("index_info")).structured_content["items"] == 4
            Path("new/query.jpg").rename("outside.jpg")
            assert (await client.call_tool("search_by_image", {"path": "outside.jpg"})).is_error

    asyncio.run(run_session())
