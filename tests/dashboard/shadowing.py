"""Groups as a trainer in shadow mode logs them."""

from statistics import fmean, pstdev

from rankwise import Candidate
from rankwise.events import GroupFinished
from rankwise.records import Credit, Graded, Share

PLAIN = "```python\ndef clamp(x, high):\n    return min(x, high)\n```"
NOISY = "```python\ndef clamp(x, high):\n    print('DEBUG', x)\n    return min(x, high)\n```"


def divided(rewards):
    """The original GRPO's advantages."""
    return [(reward - fmean(rewards)) / (pstdev(rewards) + 1e-4) for reward in rewards]


def shadowed(graded: Graded | GroupFinished, step: int = 1) -> GroupFinished:
    scored = graded.group.scorable
    shares = {
        one.id: Share(reward=one.reward, advantage_before=value, advantage=value)
        for one, value in zip(scored, divided([one.reward for one in scored]), strict=True)
    }
    trained = Credit(mode="binary", grading="skipped", shares=shares)
    return GroupFinished(
        step=step, use="trained", group=graded.group, verdict=graded.verdict, credit=trained, shadow=graded.credit
    )


def replies(prompt, *rewarded):
    return [Candidate(reward, prompt=prompt, completion=reply) for reply, reward in rewarded]
