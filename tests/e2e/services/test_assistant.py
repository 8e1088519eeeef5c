"""Query expansion, `ask`, the tools and MCP, on an index of letter-count vectors."""

import json
import shlex
import socket
import time
from pathlib import Path

import pytest
from servers import run_mock_server
from support import (
    assert_command_fails,
    get_info,
    hash_directory,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

WORDS = ["banana", "melon", "plum", "kiwi", "cherry"]
MAX_ID = 2**63 - 1


@pytest.fixture(autouse=True)
def word_index():
    require_json()
    Path("words").mkdir()
    for word in WORDS:
        Path(f"words/{word}.txt").write_text(word)
    Path("ids").write_text(f"0\n1\n2\n3\n{MAX_ID}")
    run_vidx("add v words -s extract.kind=letters --ids ids")


def make_completion(content=None, **fields):
    return 200, json.dumps({"choices": [{"message": {"content": content, **fields}}]}).encode()


def make_tool_call(name, arguments):
    return make_completion(
        tool_calls=[{"type": "function", "function": {"name": name, "arguments": arguments}}]
    )


@pytest.fixture
def model():
    """A chat server that returns `replies` in order, repeats the last, and records `requests`."""

    class MockModel:
        replies, requests = [], []

        def respond(self, path, headers, body):
            self.requests.append({"path": path, "headers": headers, **json.loads(body)})
            reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
            return reply() if callable(reply) else reply

    mock = MockModel()
    with run_mock_server(mock.respond) as url:
        mock.url = f"{url}/v1"
        Path("llm.ini").write_text(f"[LLM]\nurl = {url}/v1/\nmodel = small\n")
        yield mock


def get_expansions(command_line="query v --text lemon --expand 2 -c llm.ini"):
    prefix = "Also searching for: "
    return [
        line.removeprefix(prefix)
        for line in run_vidx(command_line).stderr.splitlines()
        if line.startswith(prefix)
    ]


@pytest.mark.parametrize(
    "reply",
    [
        "3 kiwis\nplump",
        "Sure! Two of them.\n1. 3 kiwis\nwhich is a fruit\n2. plump",
        "1. 3 kiwis\r\n\r\n2) plump\r\n3. more",
        'Here are some rewordings:\n\n- "3 kiwis"\n- Lemon\n* **3 KIWIS**\n• plump.',
        '```json\n["3 kiwis", "plump", "more"]\n```',
        'Sure!\n```\n{"query": "x", "list": [\n"lemon", {"text": "3 kiwis"}, "plump"]}\n```\nBye',
        "<think>\nfruit\n</think>\n(1) 3 kiwis\n(2) plump",
    ],
)
def test_expansions_are_parsed_from_any_list_format(model, reply):
    model.replies = [make_completion(reply)]
    assert get_expansions() == ["3 kiwis", "plump"]


def test_expanded_queries_use_reciprocal_rank_fusion(model):
    model.replies = [make_completion("plump\nlump")]
    fused_scores = {}
    for row in run_and_parse_tsv("query v --text lemon --text plump --text lump"):
        fused_scores[row["name"]] = fused_scores.get(row["name"], 0) + 1 / (60 + int(row["rank"]))
    rows = run_and_parse_tsv(
        "query v --text lemon --expand 3 -k 2 -c llm.ini", env={"VIDX_LLM_KEY": "sesame"}
    )
    assert [(row["query"], row["name"]) for row in rows] == [
        ("lemon", "plum.txt"),
        ("lemon", "melon.txt"),
    ]
    assert [float(row["score"]) for row in rows] == pytest.approx(
        [fused_scores["plum.txt"], fused_scores["melon.txt"]]
    )
    (request,) = model.requests
    assert (request["path"], request["model"], request["temperature"]) == (
        "/v1/chat/completions",
        "small",
        0.7,
    )
    assert request["headers"]["Authorization"] == "Bearer sesame"
    assert request["messages"][-1] == {"role": "user", "content": "lemon"}


def respond_after_delay():
    time.sleep(1)
    return make_completion("late")


FAILURES = [
    (respond_after_delay, "timed out"),
    ((429, b'{"error": {"message": "slow down"}}', ("Retry-After", 0)), "429: slow down"),
    ((401, b'{"error": "sesame is wrong"}'), "401"),
    ((500, b"<html>", ("Retry-After", 0)), "500"),
    ((307, b"", ("Location", "/elsewhere")), "307"),
    ((200, b""), "empty"),
    ((200, b'{"choices": [{"mess'), "not a chat completion"),
    ((200, b'{"choices": []}'), "not a chat completion"),
    ((200, b" " * (2 << 20)), "limit"),
    (make_completion(None), "the model "),
    (make_completion(" \n"), "the model "),
    (make_completion('["kiwi", "pl'), "the model "),
]


@pytest.mark.parametrize(("reply", "cause"), FAILURES, ids=[cause for _, cause in FAILURES])
def test_a_model_failure_is_reported(model, reply, cause):
    model.replies = [reply]
    options = f"-c llm.ini -s llm.timeout={0.2 if reply is respond_after_delay else 60}"
    env = {"VIDX_LLM_KEY": "sesame"}
    result = run_vidx(f"query v --text lemon --expand 3 {options}", env=env)
    assert result.stdout == run_vidx("query v --text lemon").stdout
    assert "original text alone" in result.stderr
    for message in result.stderr, assert_command_fails(f"ask v lemon {options}", 1, env=env):
        assert cause in message
        assert "sesame" not in message
    assert {request["path"] for request in model.requests} == {"/v1/chat/completions"}


@pytest.mark.usefixtures("model")
def test_an_unreachable_or_unconfigured_endpoint():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed_url_option = f"-s llm.url=http://127.0.0.1:{unused.getsockname()[1]}"
        for options, status, cause in [(closed_url_option, 1, "connect"), ("", 2, "llm.url")]:
            result = run_vidx(f"query v --text lemon --expand 3 {options}")
            assert result.stdout == run_vidx("query v --text lemon").stdout
            assert cause in result.stderr
            assert_command_fails(f"ask v lemon {options}", status, cause)
    assert_command_fails("ask v lemon -s llm.url=file:///dev/null", 1, "file")
    assert_command_fails("ask v lemon -s llm.uri=x", 2, "did you mean 'url'")
    assert_command_fails(
        "ask v lemon -c llm.ini", 2, "VIDX_LLM_KEY", env={"VIDX_LLM_KEY": "a\r\nX: b"}
    )
    assert_command_fails("query v --id 0 --expand 3", 2, "--text")


def test_the_endpoint_is_not_stored_in_the_index(model):
    model.replies = [make_completion("kiwi")]
    run_vidx("add w words -s extract.kind=letters -c llm.ini")
    assert not any(
        b"127.0.0.1" in path.read_bytes() for path in Path("w").rglob("*") if path.is_file()
    )
    assert get_expansions("query w --text lemon --expand 1") == []
    Path("config/vidx").mkdir(parents=True)
    Path("llm.ini").rename("config/vidx/llm.ini")
    assert get_expansions("query w --text lemon --expand 1") == ["kiwi"]
    assert "Authorization" not in model.requests[0]["headers"]


@pytest.mark.parametrize(
    "replies",
    [
        [make_tool_call("search_by_text", '{"text": "lemon", "k": 1}')],
        [make_tool_call("search_by_text", {"text": "lemon", "k": "1", "name": None})],
        [
            make_completion(
                'Sure {!}\n```json\n{"tool": "search_by_text",'
                ' "arguments": {"text": "lemon", "k": 1.0}}\n```'
            )
        ],
        [
            make_completion(
                '<tool_call>{"name": "search_by_image", "arguments": {"path": "plum.txt", "k": 1}}'
            )
        ],
        [
            (400, b"{}"),
            (422, b"{}"),
            make_completion('{"tool": "find_similar", "arguments": {"name": "plum.txt", "k": 1}}'),
        ],
        [make_completion("I cannot."), make_tool_call("find_similar", {"id": str(MAX_ID), "k": 1})],
    ],
)
def test_ask_runs_the_tool_call(model, replies):
    model.replies = replies
    before = hash_directory("v")
    assert run_and_get_column("ask v 'find lemons' -c llm.ini", "name") == ["melon.txt"]
    assert model.requests[0]["tools"] == json.loads(run_vidx("tools").stdout)
    assert [request.get("tools") for request in model.requests[1:]] == [None] * (len(replies) - 1)
    assert hash_directory("v") == before


def test_ask_in_json(model):
    model.replies = [
        make_tool_call("index_info", ""),
        make_tool_call("search_by_text", {"text": "plum", "k": 1}),
    ]
    assert {
        row["name"]: row["value"] for row in run_and_parse_tsv("ask v size? -c llm.ini")
    } == get_info("v")
    assert json.loads(run_vidx("ask v plums -c llm.ini --format json").stdout) == {
        "tool": "search_by_text",
        "arguments": {"text": "plum", "k": 1},
        "result": {"results": [{"id": str(MAX_ID), "name": "plum.txt", "score": 0}]},
        "success": True,
    }


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("remove", {"id": 0}, "no tool 'remove'"),
        ("search_by_text", {}, "needs the argument 'text'"),
        ("search_by_text", {"text": ["a"]}, "must be a string"),
        ("search_by_text", '{"text": ', "JSON object"),
        ("search_by_text", {"text": "a", "k": 10**9}, "1 to 256"),
        ("search_by_text", {"text": "a", "k": 1.5}, "must be an integer"),
        ("search_by_text", {"text": "a", "path": "b"}, "no argument 'path'"),
        ("find_similar", {"id": -1}, "must be an integer"),
        ("find_similar", {"id": str(2**63)}, "must be an integer"),
        ("find_similar", {"id": 0, "name": "a"}, "either"),
        ("find_similar", {"id": 77}, "id 77"),
    ],
)
def test_a_tool_call_is_validated(model, tool, arguments, cause):
    model.replies = [make_tool_call(tool, arguments)]
    response = json.loads(run_vidx("ask v anything -c llm.ini --format json", 1).stdout)
    assert (response["tool"], response["success"]) == (tool, False)
    assert cause in response["result"]["error"]


@pytest.mark.parametrize(
    ("path", "request_text", "options", "is_read"),
    [
        ("own/mine.txt", 'like "own/mine.txt", please', "", True),
        ("~/own/mine.txt", "like ~/own/mine.txt?", "", True),
        ("own/mine.txt", "anything", "--allow own", True),
        ("own/mine.txt", "anything", "", False),
        ("own/mine.txt", "like not-own/mine.txt or own/mine.txt.bak", "", False),
        ("own/mine.txt", "it's like 'my own/mine.txt'", "", False),
        ("own", "like my own", "", False),
        ("words/unindexed.txt", "anything", "", False),
        ("../own/mine.txt", "anything", "", False),
        ("own/../own-too/other.txt", "anything", "--allow own", False),
        ("own/link.txt", "anything", "--allow own", False),
    ],
)
def test_only_files_that_the_user_named_are_read(model, path, request_text, options, is_read):
    for name in ("own/mine.txt", "own-too/other.txt", "words/unindexed.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("kiwis")
    Path("own/link.txt").symlink_to("../own-too/other.txt")
    model.replies = [make_tool_call("search_by_image", {"path": path})]
    command_line = f"ask v {shlex.quote(request_text)} -c llm.ini {options}"
    result = run_vidx(command_line, int(not is_read), env={"HOME": str(Path.cwd())})
    assert "kiwi.txt" in result.stdout if is_read else "neither an indexed photo" in result.stderr


def test_mcp_continues_after_invalid_messages():
    def make_request(method, **parameters):
        return json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": parameters})

    lines = [
        make_request("initialize", protocolVersion="2024-11-05") + "\r",
        '{"jsonrpc": "2.0", "method": "notifications/initialized"}',
        "",
        "{",
        "[]",
        make_request("ping", padding="x" * (2 << 20)),
        make_request("resources/list"),
        make_request("tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"}),
        make_request("tools/call", name="remove"),
        make_request("tools/call", name="find_similar", arguments={"name": "plum.txt\0"}),
        make_request("tools/call", name="find_similar", arguments={"id": 10**20}),
        f"[{make_request('ping')}, 1]",
        make_request(
            "tools/call", name="search_by_image", arguments={"path": f"{Path.cwd()}/words/plum.txt"}
        ),
    ]
    replies = [
        json.loads(line) for line in run_vidx("mcp v", input="\n".join(lines)).stdout.splitlines()
    ]
    assert replies[0]["result"]["protocolVersion"] == "2024-11-05"
    codes = [reply["error"]["code"] for reply in replies[1:-4]]
    assert codes == [-32700, -32600, -32700, -32601, -32022, -32602]
    assert [(reply["id"], reply["result"]["isError"]) for reply in replies[-4:-2]] == [
        ("tools/call", True)
    ] * 2
    assert [reply["id"] for reply in replies[-2]] == ["ping", None]
    assert replies[-1]["result"]["structuredContent"]["results"][0]["name"] == "melon.txt"
