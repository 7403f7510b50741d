"""One step of rollouts as slime's rollout functions return them, and what Rankwise should make of it."""

import json

import rankwise

PROMPT = (
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nMake add return the sum.<|im_end|>\n"
    "<|im_start|>assistant\n"
)
CLEAN = (
    "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n"
    "@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"
)
SLOPPY = (
    CLEAN + "diff --git a/debug.py b/debug.py\nnew file mode 100644\n--- /dev/null\n+++ b/debug.py\n"
    "@@ -0,0 +1 @@\n+print(1)\n"
)
# For each group, each rollout's reward, patch and number of branches.
GROUPS = [
    [(1.0, CLEAN, 2), (1.0, SLOPPY, 1), (0.0, None, 3), (0.0, None, 1)],
    [(0.0, None, 1), (1.0, SLOPPY, 1), (1.0, CLEAN, 1), (1.0, CLEAN, 1)],
]


def batch(sample_class, branched=True):
    """Nested by group, rollout and branch."""
    return [
        [
            [
                sample_class(
                    group_index=group,
                    index=4 * group + place,
                    rollout_id=4 * group + place if branched else None,
                    prompt=PROMPT,
                    tokens=[1, 2, 3, 4, 5],
                    response="Done.<|im_end|>",
                    response_length=3,
                    reward=reward,
                    status=sample_class.Status.COMPLETED,
                    metadata={"model_patch": patch, "instance_id": f"calc-{group}", "source_name": "sums"},
                )
                for _ in range(branches if branched else 1)
            ]
            for place, (reward, patch, branches) in enumerate(rollouts)
        ]
        for group, rollouts in enumerate(GROUPS)
    ]


def expected_advantages():
    """`rankwise.rank`'s, for each group and rollout."""
    groups = [[rankwise.Candidate(reward, patch) for reward, patch, _ in rollouts] for rollouts in GROUPS]
    return [rankwise.rank(group, "Make add return the sum.").advantages for group in groups]


def for_each_branch(values):
    sizes = [branches for rollouts in GROUPS for _, _, branches in rollouts]
    flat = [value for group in values for value in group]
    return [value for value, size in zip(flat, sizes, strict=True) for _ in range(size)]


class Logged:
    """The streams under a folder of runs, oldest first."""

    def __init__(self, folder):
        streams = [[json.loads(line) for line in file.read_text().splitlines()] for file in folder.glob("*/*.jsonl")]
        streams.sort(key=lambda lines: lines[0]["time"])
        self.openings = [lines[0] for lines in streams]
        self.events = [line["body"] for lines in streams for line in lines[1:]]

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def groups(self, use="trained"):
        return [event for event in self.of_type("group") if event["use"] == use]

    def advantages(self, credit="credit"):
        return [[share["advantage"] for share in event[credit]["shares"].values()] for event in self.groups()]

    def curve(self, key):
        return [(event["step"], event["values"][key]) for event in self.of_type("measured") if key in event["values"]]
