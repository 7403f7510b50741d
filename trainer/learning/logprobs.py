import torch
from torch import Tensor

from trainer.learning.packing import MicroBatch
from trainer.policy import Policy
from trainer.tree_attention import tree_logits
from trainer.trees import plan_span


def trained_logprobs(policy: Policy, batch: MicroBatch, temperature: float) -> Tensor:
    """The log-probability of each trained token, row after row. Without shared prefixes, a batch is one sequence."""
    predictors = [
        path[position - 1] for row, path in zip(batch.rows, batch.paths, strict=True) for position in row.trained
    ]
    targets = [row.ids[position] for row in batch.rows for position in row.trained]
    nodes = {node: index for index, node in enumerate(dict.fromkeys(predictors))}

    with policy.autocast():
        if policy.shares_prefixes:
            logits = tree_logits(policy.model, [plan_span(batch.tree, batch.paths, policy.device)], list(nodes))
        else:
            ids = torch.tensor([batch.tree.tokens], device=policy.device)
            logits = policy.model(input_ids=ids, use_cache=False).logits[0, list(nodes)]
    return (logits.float() / temperature).log_softmax(-1)[[nodes[node] for node in predictors], targets]
