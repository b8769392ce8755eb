import pytest

from operit.api.skills import Skill, parse_skill
from operit.link.errors import OperitError

CLEAN = "---\nname: pdf-forms\ndescription: Fill in PDF forms.\n---\n# Steps\n\n---\nname: not-this\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("---\n", "--- \n"),
        CLEAN.replace(
            "name: pdf-forms", 'Name: "PDF-Forms"  # a comment\nlicense: MIT\nmetadata:\n  name: x'
        ),
        CLEAN.replace("Fill in PDF", ">-\n  Fill in\n  PDF"),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(text):
    assert parse_skill(text, "SKILL.md") == Skill("pdf-forms", "Fill in PDF forms.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Steps\n", "must begin"),
        ("---\nname: a\ndescription: b\n", "must begin"),
        ("---\n---\n", '"name"'),
        (CLEAN.replace("pdf-forms", "../up"), '"name"'),
        (CLEAN.replace("description: Fill in PDF forms.\n", ""), '"description"'),
        (CLEAN.replace("Fill", "x" * 1024), '"description"'),
        (CLEAN.replace("Fill in", "Use when: filling"), "line 3"),
    ],
)
def test_a_bad_skill_names_the_cause(text, cause):
    with pytest.raises(OperitError, match=f"^my/SKILL.md .*{cause}"):
        parse_skill(text, "my/SKILL.md")
