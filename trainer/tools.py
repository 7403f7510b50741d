"""The tools that a policy can call. Descriptions are short, because every prompt pays for them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, str] = field(default_factory=dict)  # Each is a required string.


READ = Tool("read", "Show a file.", {"path": "The file's path."})
EDIT = Tool(
    "edit",
    "Replace text that occurs once in a file.",
    {"path": "The file's path.", "old": "The exact text to replace. Empty to append.", "new": "The new text."},
)
WRITE = Tool("write", "Create or overwrite a file.", {"path": "The file's path.", "content": "The whole file."})
RUN = Tool("run", "Run a shell command in the repository.", {"command": "The command."})
TEST = Tool("test", "Run the visible tests.")
SUBMIT = Tool("submit", "Hand in the repository as it stands.")
ANSWER = Tool("answer", "Hand in a new version of the task's file.", {"content": "The whole file."})

MULTI_TURN_TOOLS = (READ, EDIT, WRITE, RUN, TEST, SUBMIT)
