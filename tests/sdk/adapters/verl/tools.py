"""The tool of verl's tool agent."""

from verl.tools.function_tool import function_tool


@function_tool
def bash(command: str) -> str:
    """Runs nothing.

    Args:
        command: What not to run.
    """
    return f"The output of {command}"
