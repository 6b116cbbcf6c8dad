import pytest

from evalrunner.process import BUILTIN_TOOLS, WorkspaceSpec, open_workspace


@pytest.fixture
def opened(tmp_path):
    return open_workspace(WorkspaceSpec.of({}, None, tmp_path, []))


def bash(workspace, command, timeout_s=30):
    return BUILTIN_TOOLS["bash"].run(workspace, {"command": command}, timeout_s)


def editor(workspace, command, path, **arguments):
    return BUILTIN_TOOLS["editor"].run(workspace, {"command": command, "path": path, **arguments}, 30)


@pytest.mark.needs("bubblewrap")
async def test_bash_reports_output_and_how_the_command_ended(opened):
    async with opened as workspace:
        assert await bash(workspace, "echo a; echo b >&2; echo c") == ("a\nb\nc\n", False)
        assert await bash(workspace, "echo no; exit 2") == ("no\n[the command exited with code 2]", True)
        assert await bash(workspace, "sleep 600", 0.1) == ("[the command timed out after 0.1 s]", True)
        text, _ = await bash(workspace, "seq 100000")
        assert len(text) < 30_100 and text.startswith("1\n") and text.endswith("100000\n")
        for command in (None, "a\0b", "x" * 200_000):
            assert (await bash(workspace, command))[1]


@pytest.mark.needs("bubblewrap")
async def test_the_editor_creates_views_and_edits_what_bash_sees(opened):
    async with opened as workspace:
        path = (await bash(workspace, "pwd"))[0].strip() + "/src/a.txt"
        await editor(workspace, "create", path, file_text="one\ntwo")
        await editor(workspace, "str_replace", "src/a.txt", old_str="two", new_str="二")
        await editor(workspace, "insert", "src/a.txt", insert_line=2, insert_text="three")
        await editor(workspace, "insert", "src/a.txt", insert_line=0, insert_text="zero\n")
        assert await bash(workspace, "cat src/a.txt") == ("zero\none\n二\nthree\n", False)
        assert await editor(workspace, "view", path, view_range=[2, 3]) == ("     2\tone\n     3\t二\n", False)
        assert await editor(workspace, "view", ".") == ("src/", False)


async def test_an_edit_keeps_windows_line_ends(opened):
    async with opened as workspace:
        await editor(workspace, "create", "a", file_text="one\r\ntwo\r\n")
        await editor(workspace, "str_replace", "a", old_str="one\ntwo", new_str="1\n2")
        assert workspace.read("a") == b"1\r\n2\r\n"


@pytest.mark.needs("bubblewrap")
async def test_a_bad_request_to_the_editor_is_explained_and_changes_nothing(opened):
    requests = [
        ("str_replace", "a", {"old_str": "aa"}, "more than once"),
        ("str_replace", "a", {"old_str": "b"}, "not in the file"),
        ("insert", "a", {"insert_line": 5, "insert_text": "x"}, "from 0 to 1"),
        ("view", "a", {"view_range": [0]}, "view_range"),
        ("create", "a", {}, "file_text is required"),
        ("create", "a", {"file_text": "\ud83d"}, "UTF-8"),
        ("create", "pipe", {"file_text": "x"}, "not an ordinary file"),
        ("view", "pipe", {}, "not an ordinary file"),
        ("view", "binary", {}, "UTF-8"),
        ("view", "large", {}, "larger than"),
        ("view", "absent", {}, "No such file"),
        ("view", "a\0", {}, "not a valid path"),
        ("view", 3, {}, "path is required"),
        ("delete", "a", {}, "must be one of"),
    ]
    async with opened as workspace:
        await bash(workspace, r"printf aaa > a; mkfifo pipe; printf '\377' > binary; truncate -s 60M large")
        for command, path, arguments, message in requests:
            text, is_error = await editor(workspace, command, path, **arguments)
            assert is_error and message in text
        assert (workspace.read("a"), workspace.read("pipe")) == (b"aaa", None)


@pytest.mark.needs("bubblewrap")
async def test_links_and_dots_do_not_lead_the_editor_out(opened, write):
    key = write("key.txt", "ANSWER")
    async with opened as workspace:
        await bash(workspace, f"ln -s {key} file; ln -s {key.parent} folder; ln -s {key}.new dangling; ln -s loop loop")
        for path in ["file", "folder/key.txt", "dangling", "loop/../file", "..", f"{'../' * 9}{key}", str(key)]:
            for command in ("view", "create"):
                refusal = await editor(workspace, command, path, file_text="written")
                assert refusal[1] and "outside the workspace" in refusal[0]
            assert workspace.read(path) is None
    assert list(key.parent.iterdir()) == [key] and key.read_bytes() == b"ANSWER"
