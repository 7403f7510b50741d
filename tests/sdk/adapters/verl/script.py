"""What the scripted model answers, and the reward function and tool that verl is given for it."""

ANSWERS = [
    "```python\ndef add(a, b):\n    return a + b\n```",
    '```python\ndef add(a, b):\n    print("DEBUG", a, b)\n    return a + b\n```',
    "```python\ndef add(a, b):\n    return a - b\n```",
    "I give up.",
]
_DIFF = "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,{} @@\n def add(a, b):\n-    return a - b\n{}+    return a + b\n"
PATCHES = {"Edited well.": _DIFF.format(2, ""), "Edited noisily.": _DIFF.format(3, '+    print("DEBUG", a, b)\n')}
CALL = '<tool_call>\n{"name": "bash", "arguments": {"command": "git reflog"}}\n</tool_call>'

# For each task, its agent loop and the last replies of its rollouts. A task's name is also its prompt.
TASKS = {
    "one reply": ("single_turn_agent", ANSWERS),
    "hopeless": ("single_turn_agent", ["No.", "Never.", "Why?", "Later."]),
    "with a tool": ("tool_agent", [*PATCHES, "Edited nothing.", "Lost."]),
    "two rows": ("two_rows", ANSWERS[:3]),  # Its fourth rollout returns no row.
}


def patch_of(text):
    return next((patch for reply, patch in PATCHES.items() if text.endswith(reply)), None)


def passes(text):
    return "a + b" in text or patch_of(text) is not None


def reward(solution_str, pass_score=1.0, **_):
    passed = passes(solution_str)
    return {"score": pass_score * passed, "acc": passed, "patch": patch_of(solution_str) or ""}
