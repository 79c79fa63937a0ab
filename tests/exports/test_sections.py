from markdown_it import MarkdownIt

from haoline_analysis.exports import markdown
from haoline_analysis.exports.sections import Section
from haoline_tui.cli import output, summary

COMMAND = "trtexec --onnx='a```b <i>.onnx' " + " ".join(f"--flag{number}=x" for number in range(40))
SECTION = Section("Build", command=COMMAND)


def test_a_command_is_one_line_in_the_terminal(capsys):
    output.show(summary.sections_summary("Title", [SECTION]))
    assert f"    {COMMAND}" in capsys.readouterr().out.splitlines()


def test_a_command_cannot_close_its_fence():
    tokens = MarkdownIt().parse(markdown.of_sections("Title", [SECTION]))
    assert [token.content for token in tokens if token.type == "fence"] == [COMMAND + "\n"]
