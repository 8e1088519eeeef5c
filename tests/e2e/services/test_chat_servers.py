"""The differences between chat servers, and MCP's rules for ids."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from servers import run_mock_server
from support import require_json, run_and_get_column, run_vidx

TEXT_CALL = '{"tool": "search_by_text", "arguments": {"text": "lemon", "k": 1}}'


@pytest.fixture(autouse=True)
def word_index():
    require_json()
    for word in "melon", "plum":
        Path(f"{word}.txt").write_text(word)
    run_vidx("add v melon.txt plum.txt -s extract.kind=letters")


def encode_response(status, body, *headers):
    return status, json.dumps(body).encode(), *headers


def make_completion(content, finish_reason="stop", **fields):
    message = {"content": content, **fields}
    return encode_response(200, {"choices": [{"message": message, "finish_reason": finish_reason}]})


def make_error(status, message, *headers):
    return encode_response(status, {"error": {"message": message}}, *headers)


@contextmanager
def serve_chat(respond, base_path="/v1"):
    """`respond` is a function of the request, or a list of responses whose last is repeated."""
    requests = []

    def respond_to_post(path, headers, body):
        requests.append({"path": path, "headers": headers, **json.loads(body)})
        return respond(requests[-1]) if callable(respond) else respond[: len(requests)][-1]

    with run_mock_server(respond_to_post) as url:
        Path("llm.ini").write_text(f"[llm]\nurl = {url}{base_path}\n")
        yield requests


def run_ask(**options):
    assert run_and_get_column("ask v lemons -c llm.ini", "name", **options) == ["melon.txt"]


def get_expansions():
    lines = run_vidx("query v --text lemon --expand 3 -c llm.ini").stderr.splitlines()
    return [line.removeprefix("Also searching for: ") for line in lines]


@pytest.mark.parametrize(
    ("rejected_text", "error", "expected_request_count"),
    [
        ("temperature", make_error(400, "Unsupported value: 'temperature'"), 2),
        (
            "temperature",
            encode_response(422, {"detail": [{"loc": ["temperature"], "msg": "extra"}]}),
            2,
        ),
        ("temperature", make_error(400, "Invalid request"), 4),
        ("tool_choice", make_error(404, "No endpoints support the provided 'tool_choice'"), 2),
        ("'tools'", make_error(404, "No endpoints found that support tool use"), 2),
        ("'tools'", make_error(500, "tools param requires --jinja flag"), 3),
        ("'system'", make_error(400, "Developer instruction is not enabled"), 4),
    ],
)
def test_an_unsupported_feature_is_omitted(rejected_text, error, expected_request_count):
    def respond(request):
        if rejected_text in str(request):
            return error
        is_expansion = "You reword" in request["messages"][0]["content"]
        return make_completion("plump" if is_expansion else TEXT_CALL)

    with serve_chat(respond) as requests:
        run_ask()
        assert len(requests) == expected_request_count
        assert get_expansions() == ["plump"]


@pytest.mark.parametrize(
    ("base_path", "expected_path", "expected_api_key"),
    [
        ("/v1/?a=b/", "/v1/chat/completions?a=b/", None),
        ("/v1?next=/chat/completions", "/v1/chat/completions?next=/chat/completions", None),
        ("/d/m?api-version=1", "/d/m/chat/completions?api-version=1", "secret"),
        ("/d/m/chat/completions?api-version=1", "/d/m/chat/completions?api-version=1", "secret"),
    ],
)
def test_a_base_url_with_a_query(base_path, expected_path, expected_api_key):
    with serve_chat([make_completion(TEXT_CALL)], base_path) as requests:
        run_ask(env={"VIDX_LLM_KEY": "secret"})
    assert (requests[0]["path"], requests[0]["headers"]["api-key"]) == (
        expected_path,
        expected_api_key,
    )


def test_content_as_a_list():
    def split_into_parts(text):
        reasoning = [{"type": "thinking", "thinking": []}, {"type": "reasoning", "text": "hm\n"}]
        return [*reasoning, {"type": "text", "text": text[:3]}, {"type": "text", "text": text[3:]}]

    with serve_chat(
        [make_completion(split_into_parts(text)) for text in (TEXT_CALL, "plump\nkiwi")]
    ):
        run_ask()
        assert get_expansions() == ["plump", "kiwi"]


@pytest.mark.parametrize(
    "failure",
    [
        make_error(429, "slow down", ("Retry-After", 0)),
        make_error(429, "slow down", ("Retry-After", 3600), ("retry-after-ms", 1)),
        make_error(503, "Loading model"),
        make_error(529, "Overloaded", ("Retry-After", "0.01")),
        encode_response(200, {"error": {"code": 502, "message": "upstream"}}, ("Retry-After", 0)),
        (200, b"{", ("Content-Length", 9), ("Retry-After", 0)),
    ],
)
def test_a_transient_failure_is_retried(failure):
    with serve_chat([failure, make_completion(TEXT_CALL)]) as requests:
        run_ask()
    assert requests[0]["tools"] == requests[1]["tools"]


@pytest.mark.parametrize(
    ("content", "finish_reason", "expected_expansions"),
    [
        ("plump\na ripe fr", "length", ["plump"]),
        ("1. plump\n2. kiwi\n", "length", ["plump", "kiwi"]),
        ("plump\nki\ud83d", "content_filter", ["plump"]),
        ('["plump", "kiwi"]', "length", ["plump", "kiwi"]),
    ],
)
def test_a_truncated_line_is_not_searched(content, finish_reason, expected_expansions):
    with serve_chat([make_completion(content, finish_reason)]):
        assert get_expansions() == expected_expansions


TRUNCATED_CALL = {"function": {"name": "search_by_text", "arguments": '{"text": "le'}}


@pytest.mark.parametrize(
    ("response", "expected_cause"),
    [
        (make_completion("a ripe fr", "length"), "finish_reason: length"),
        (make_completion(None, "length", tool_calls=[TRUNCATED_CALL]), "finish_reason: length"),
        (
            make_completion('{"tool": "find_similar", "arguments": {"name": "a"}', "length"),
            "length",
        ),
        (
            encode_response(200, {"choices": [{"finish_reason": "content_filter"}]}),
            "content_filter",
        ),
        (make_completion(None, refusal="I cannot help"), "I cannot help"),
        (make_error(404, "model 'x' not found"), "404: model 'x' not found"),
        (make_error(429, "quota", ("Retry-After", 3600)), "429 (retry after 3600 s): quota"),
        (make_error(503, "busy", ("Retry-After", 0)), "503: busy"),
        (encode_response(400, [{"error": {"message": "API key not valid"}}]), "API key not valid"),
        (encode_response(400, {"object": "error", "message": "too long"}), "too long"),
        (encode_response(422, {"detail": [{"msg": "Field required"}]}), "Field required"),
        (
            encode_response(200, {"error": {"message": "failed", "metadata": {"raw": "why"}}}),
            "failed: why",
        ),
        ((404, b"404 page not found"), "page not found"),
    ],
)
def test_the_servers_error_is_reported(response, expected_cause):
    with serve_chat([response]):
        assert expected_cause in run_vidx("ask v lemons -c llm.ini", 1).stderr
        (warning,) = get_expansions()
    assert "original text alone" in warning
    assert expected_cause in warning


def test_tool_schemas_use_only_what_gemini_accepts():
    for tool in json.loads(run_vidx("tools").stdout):
        schema = tool["function"]["parameters"]
        assert set(schema) == {"type", "properties", "required"}
        for parameter in schema["properties"].values():
            assert parameter["type"] in ("string", "integer")
            assert set(parameter) <= {"type", "description", "minimum", "maximum"}


def exchange_messages(*lines):
    return [
        json.loads(line) for line in run_vidx("mcp v", input="\n".join(lines)).stdout.splitlines()
    ]


def make_request(request_id, text="lemon", padding="0"):
    """The id comes last, as the TypeScript SDK writes it."""
    parameters = json.dumps({"name": "search_by_text", "arguments": {"text": text}, "id": 0})
    return (
        f'{{"jsonrpc": "2.0", "method": "tools/call", "params": {parameters},'
        f' "padding": {padding}, "id": {json.dumps(request_id)}}}'
    )


@pytest.mark.parametrize("request_id", [7, 'a"},\\', "\ud83d", 2**53 + 1, 10**30])
def test_a_reply_has_the_id_of_its_request(request_id):
    texts = ["lemon\ud83d", "\udc00lemon\ud83d\ud83d\ude00", "lemon\\ud83d"]
    unparsable = ["[" * 5000 + "]" * 5000, f'"{"x" * (1 << 20)}"', '"\udcff"', "1e999", "NaN"]
    replies = exchange_messages(
        *(make_request(request_id, text) for text in texts),
        *(make_request(request_id, padding=padding) for padding in unparsable),
    )
    assert [reply["id"] for reply in replies] == [request_id] * 8
    for reply in replies[:3]:
        assert reply["result"]["structuredContent"]["results"][0]["name"] == "melon.txt"
    assert [reply["error"]["code"] for reply in replies[3:]] == [-32700] * 5


@pytest.mark.parametrize(
    ("version", "expected_id"), [("2025-11-25", "absent"), ("2025-06-18", None)]
)
def test_messages_without_a_usable_id(version, expected_id):
    _, *replies = exchange_messages(
        json.dumps({"id": 0, "method": "initialize", "params": {"protocolVersion": version}}),
        json.dumps({"method": "notifications/cancelled", "params": {"reason": "\ud83d"}}),
        json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}}),
        "{",
        make_request(None),
        make_request([1]),
    )
    assert [(reply.get("id", "absent"), reply["error"]["code"]) for reply in replies] == [
        (expected_id, code) for code in (-32700, -32600, -32600)
    ]
